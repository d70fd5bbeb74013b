package cli

import (
	"cmp"
	"context"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap/zapcore"

	"github.com/ssmd/ssmd/internal/config"
	"github.com/ssmd/ssmd/internal/daemon"
	"github.com/ssmd/ssmd/internal/personal"
)

const personalIdleExit = 10 * time.Minute

func serveCommand() *cobra.Command {
	var (
		file                      string
		listen                    []string
		check, verbose, autostart bool
	)
	cmd := &cobra.Command{
		Use: "serve", Short: "Run a daemon in the foreground", Args: arguments(0, 0),
		Long: "Run a daemon in the foreground, for callers that name it with --addr. With no address\n" +
			"it takes the place of your personal daemon, which other commands start by themselves.",
		RunE: func(*cobra.Command, []string) error {
			c, err := config.Load(file, listen)
			if err != nil || check {
				return err
			}
			var options daemon.Options
			switch {
			case autostart:
				options.IdleExit = personalIdleExit
			case len(c.Listen) > 0:
				c.Audit.File = cmp.Or(c.Audit.File, "-")
			default:
				if c.Listen, err = personalAddress(); err != nil {
					return err
				}
			}
			if verbose {
				c.LogLevel = zapcore.DebugLevel
			}
			ctx, stop := context.WithCancel(context.Background())
			defer stop()
			caught, hurry := notify(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP), make(chan struct{})
			go func() {
				<-caught
				stop()
				<-caught
				close(hurry)
			}()
			options.Hurry = hurry
			return daemon.Run(ctx, c, options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&file, "config", "", "read this YAML `file`")
	flags.StringArrayVar(&listen, "listen", nil, "listen on this `address`, unix:///path or host:port, in place of the file's; may be repeated")
	flags.BoolVar(&check, "check", false, "only check the config")
	flags.BoolVarP(&verbose, "verbose", "v", false, "log every change of state")
	flags.BoolVar(&autostart, "personal", false, "exit when idle")
	_ = flags.MarkHidden("personal")
	return cmd
}

func personalAddress() ([]string, error) {
	executable, err := os.Executable()
	if err != nil {
		return nil, err
	}
	socket, err := personal.Socket(executable, os.Environ())
	return []string{"unix://" + socket}, err
}
