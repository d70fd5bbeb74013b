// Command controller puts a file on a node and runs a command there:
//
//	controller TARGET PATH
//
// It uses the daemon in SSMD_ADDR, or else a personal one.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/ssmd/ssmd/client"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: controller TARGET PATH")
	}
	if err := run(client.Route{Target: os.Args[1]}, os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func run(node client.Route, path string) error {
	c, err := client.FromEnv()
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	if _, err := c.PutReader(ctx, node, strings.NewReader("hello\n"), path, client.TransferOptions{}); err != nil {
		return err
	}

	cmd := c.Shell(ctx, node, `cat "$FILE"; exit 3`)
	cmd.Env = []string{"FILE=" + path}
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	err = cmd.Run()
	if exit, ok := errors.AsType[*client.ExitError](err); ok {
		fmt.Println(exit) // the command ran, and this is its own verdict
		return nil
	}
	if failure, ok := errors.AsType[*client.Error](err); ok && !failure.MayHaveStarted {
		return fmt.Errorf("safe to try again: %w", err)
	}
	return err
}
