package cli

import (
	"bytes"
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/ssmd/ssmd/internal/front/shim"
)

func shimCommand() *cobra.Command {
	return &cobra.Command{
		Use: "shim SOCKET", Short: "Run exec for the Ansible plugin, until SOCKET is removed", Hidden: true, Args: arguments(1, 1),
		RunE: func(_ *cobra.Command, args []string) error { return shim.Serve(args[0], execForShim) },
	}
}

func execForShim(ctx context.Context, args []string, stdin []byte, answer *shim.Answer) error {
	began := time.Now()
	var target string
	command := newExecCommand(func(o *execOptions) error {
		target = o.route.Target
		c, err := o.dial() // anew, so that a daemon that has gone is started as by any other command
		if err != nil {
			return err
		}
		defer c.Close()
		cmd := o.command(ctx, c, o.route)
		cmd.Stdout, cmd.Stderr = &answer.Stdout, &answer.Stderr
		if !o.noStdin {
			cmd.Stdin = bytes.NewReader(stdin)
		}
		err = cmd.Run()
		warnOfSession(&answer.Stderr, cmd.Session())
		return err
	})
	command.SetArgs(args)
	command.SilenceErrors, command.SilenceUsage = true, true
	err := command.Execute()
	report(&answer.Stderr, err)
	return printJSON(&answer.Verdict, newExecResult(target, nil, began, err))
}
