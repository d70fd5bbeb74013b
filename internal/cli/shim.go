package cli

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/ssmd/ssmd/internal/peer"
)

const (
	// A caller that does not get this has sent nothing, and starts `ssmd exec` itself.
	shimGreeting = "1"
	// A shim takes calls for this long, so that a wrapper around ssmd is run again now and then.
	shimLife = time.Minute
	shimPoll = 200 * time.Millisecond
)

// shimCommand spares the Ansible plugin the start of a process for each command. After
// the greeting, a connection carries a list of stdin and the arguments of `ssmd exec`, and
// back a list of the verdict, stdout and stderr. Hanging up cancels the command.
func shimCommand() *cobra.Command {
	return &cobra.Command{
		Use: "shim SOCKET", Short: "Run exec for the Ansible plugin, until SOCKET is removed", Hidden: true, Args: arguments(1, 1),
		RunE: func(_ *cobra.Command, args []string) error { return serveShim(args[0]) },
	}
}

func serveShim(path string) error {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return err
	}
	var calls sync.WaitGroup
	defer calls.Wait()
	defer listener.Close()
	go func() {
		defer listener.Close()
		for began := time.Now(); time.Since(began) < shimLife; time.Sleep(shimPoll) {
			if _, err := os.Stat(path); err != nil {
				return
			}
		}
	}()
	for {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return err
		}
		calls.Go(func() { answerShimCall(conn) })
	}
}

func answerShimCall(conn *net.UnixConn) {
	defer conn.Close()
	if uid, err := peer.UID(conn); err != nil || uid != os.Geteuid() {
		return
	}
	_, _ = io.WriteString(conn, shimGreeting) // a failure shows in the read
	request, err := readList(conn)
	if err != nil || len(request) == 0 {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		_, _ = conn.Read(make([]byte, 1))
		cancel()
	}()

	var verdict, stdout, stderr bytes.Buffer
	began := time.Now()
	target, err := execInMemory(ctx, request[1:], request[0], &stdout, &stderr)
	report(&stderr, err)
	if printJSON(&verdict, newExecResult(target, nil, began, err)) == nil {
		_ = writeList(conn, verdict.Bytes(), stdout.Bytes(), stderr.Bytes()) // the caller may have gone
	}
}

func execInMemory(ctx context.Context, words [][]byte, stdin []byte, stdout, stderr io.Writer) (target string, err error) {
	command := newExecCommand(func(o *execOptions) error {
		target = o.route.Target
		c, err := o.connect() // anew, so that a daemon that has gone is started as by any other command
		if err != nil {
			return err
		}
		defer c.Close()
		cmd := o.command(ctx, c, target)
		if cmd.Stdout, cmd.Stderr = stdout, stderr; !o.noStdin {
			cmd.Stdin = bytes.NewReader(stdin)
		}
		return cmd.Run()
	})
	args := []string{}
	for _, word := range words {
		args = append(args, string(word))
	}
	command.SetArgs(args)
	command.SilenceErrors, command.SilenceUsage = true, true
	err = command.Execute()
	return target, err
}

// readList reads a count, and that many strings, each after its length. The numbers have 8 bytes.
func readList(r io.Reader) (list [][]byte, err error) {
	var count, size int64
	if err := binary.Read(r, binary.BigEndian, &count); err != nil {
		return nil, err
	}
	for range count {
		var item bytes.Buffer
		if err := binary.Read(r, binary.BigEndian, &size); err != nil {
			return nil, err
		}
		item.Grow(int(min(max(size, 0), 1<<20)) + bytes.MinRead)
		if _, err := io.CopyN(&item, r, size); err != nil {
			return nil, err
		}
		list = append(list, item.Bytes())
	}
	return list, nil
}

func writeList(w io.Writer, list ...[]byte) error {
	number := func(n int) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }
	buffers := net.Buffers{number(len(list))}
	for _, item := range list {
		buffers = append(buffers, number(len(item)), item)
	}
	_, err := buffers.WriteTo(w)
	return err
}
