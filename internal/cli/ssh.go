package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ssmd/ssmd/client"
	"github.com/ssmd/ssmd/internal/version"
	ssmdv1 "github.com/ssmd/ssmd/proto/ssmd/v1"
)

func sshCommand() *cobra.Command {
	o := execOptions{likeSSH: true}
	var tunnels tunnelOptions
	cmd := &cobra.Command{
		Use:   "ssh [OpenSSH flags] [user@]TARGET [COMMAND...]",
		Short: "Stand in for ssh, for rsync, git, scp and the like",
		Long: "Take OpenSSH's command line. Options that mean nothing here are ignored.\n" +
			"user@ and -l go through sudo. With no command, or -t, there is a terminal.\n" +
			"A link named ssmd-ssh does the same. The flags below also work as -o ssmd.NAME=VALUE.",
		Example:            "  rsync -a -e 'ssmd ssh' site/ i-0123456789abcdef0:site/\n  GIT_SSH_COMMAND='ssmd ssh' git clone i-0123456789abcdef0:repo.git",
		DisableFlagParsing: true, DisableFlagsInUseLine: true, ValidArgsFunction: completeSSH,
		RunE: func(cmd *cobra.Command, args []string) error {
			line := sshLine{own: cmd.Flags(), options: map[string]string{}, tunnels: &tunnels}
			if err := line.parse(args); errors.Is(err, pflag.ErrHelp) {
				return err
			} else if err != nil {
				return usageError(cmd, err)
			}
			return o.runSSH(line)
		},
	}
	cmd.Flags().Var((*viaFlag)(&tunnels.via), "via", "the route of -L and -W: runner or port (default runner)")
	o.addLanesFlag(cmd.Flags())
	o.addRouteFlags(cmd.Flags())
	cmd.Flags().Lookup("verbose").Shorthand = ""
	cmd.Flags().Lookup("json").Hidden = true
	return cmd
}

func (o *execOptions) runSSH(line sshLine) error {
	o.route.Target = cmp.Or(line.options["hostname"], line.host)
	o.user = line.options["user"]
	o.env = line.env
	o.words = []string{cmp.Or(strings.Join(line.command, " "), line.option("remotecommand"))}
	o.noStdin = line.option("stdinnull") != ""
	o.neverAsk = line.option("batchmode") != ""
	if timeout := line.option("connecttimeout"); timeout != "" && o.route.ConnectTimeout == 0 {
		if err := (*durationFlag)(&o.route.ConnectTimeout).Set(timeout); err != nil {
			return fmt.Errorf("ConnectTimeout: %w", err)
		}
	}
	switch {
	case line.showVersion:
		_, err := fmt.Fprintln(os.Stderr, "ssmd", version.String())
		return err
	case line.showConfig: // how git tells that it may use OpenSSH's options
		_, err := fmt.Printf("user %s\nhostname %s\nport 22\n", cmp.Or(o.user, "ssm-user"), o.route.Target)
		return err
	case line.control != "":
		return o.control(line.control)
	case line.options["sessiontype"] == "subsystem" && o.words[0] != "sftp":
		return fmt.Errorf("the subsystem %q is not supported; sftp is", o.words[0])
	case line.options["sessiontype"] == "subsystem":
		o.sftp = true
	}
	var err error
	if o.escape, err = parseEscape(cmp.Or(line.options["escapechar"], "~")); err != nil {
		return err
	}
	switch wanted := strings.ToLower(cmp.Or(line.options["requesttty"], "auto")); wanted {
	case "force":
		o.terminal = true
	case "yes", "true", "auto":
		o.terminal = isTerminal(os.Stdin) && !o.noStdin && (wanted != "auto" || o.words[0] == "")
	}
	return o.runWithTunnels(line)
}

// parseEscape returns zero for none.
func parseEscape(text string) (byte, error) {
	switch {
	case text == "none":
		return 0, nil
	case len(text) == 1:
		return text[0], nil
	case len(text) == 2 && text[0] == '^':
		return text[1] & 0x1f, nil
	}
	return 0, fmt.Errorf("the escape %q is not one character, ^ and a letter, or none", text)
}

func (o *execOptions) runWithTunnels(line sshLine) error {
	tunnels := line.tunnels
	if line.option("clearallforwardings") != "" {
		tunnels.specs = nil
	}
	switch {
	case len(tunnels.specs) > 0 && line.option("gatewayports") != "":
		return errors.New("-g and GatewayPorts are not supported; give a bind address, as in -L '*:8080:localhost:80'")
	case strings.EqualFold(line.options["sessiontype"], "none"):
		return tunnels.besideSSH(o, nil)
	case len(tunnels.specs) > 0 || tunnels.stdio != "":
		return tunnels.besideSSH(o, o.run)
	}
	return o.run()
}

// control answers -O as if the node's pooled sessions were a ControlMaster.
func (o *execOptions) control(command string) error {
	if command != "check" && command != "exit" && command != "stop" {
		return fmt.Errorf("-O %s is not supported; check, exit and stop are", command)
	}
	found := false
	err := o.eachDaemon(nil, func(ctx context.Context, c *client.Client) error {
		if command != "check" {
			_, err := c.CloseSessions(ctx, o.route, command == "exit")
			return err
		}
		list, err := c.Sessions(ctx)
		isOpen := func(id string) bool {
			return slices.ContainsFunc(list.GetSessions(), func(s *ssmdv1.Session) bool { return s.GetTarget() == id })
		}
		if len(list.GetSessions()) > 0 && !isOpen(o.route.Target) {
			id, _ := c.Resolve(ctx, o.route, "Exec") // what cannot be found has no session
			found = found || isOpen(id)
		}
		found = found || isOpen(o.route.Target)
		return err
	})
	if err == nil && command == "check" && !found {
		return fmt.Errorf("%s: there is no session", o.route.Target)
	}
	return err
}
