package cli

import (
	"cmp"
	"context"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ssmd/ssmd/client"
	ssmdv1 "github.com/ssmd/ssmd/proto/ssmd/v1"
)

func byName(a, b *ssmdv1.Target) int {
	return cmp.Or(cmp.Compare(a.GetName(), b.GetName()), cmp.Compare(a.GetId(), b.GetId()))
}

func onlineTargets(ctx context.Context, c *client.Client, route client.Route) ([]*ssmdv1.Target, error) {
	targets, err := c.Targets(ctx, route, client.TargetQuery{})
	targets = slices.DeleteFunc(targets, func(t *ssmdv1.Target) bool { return t.GetStatus() != "Online" })
	slices.SortFunc(targets, byName)
	return targets, err
}

func targetsCommand() *cobra.Command {
	var o common
	var query client.TargetQuery
	cmd := &cobra.Command{
		Use: "targets", Short: "List the managed nodes", Args: arguments(0, 0),
		RunE: func(*cobra.Command, []string) error {
			c, err := o.connect()
			if err != nil {
				return err
			}
			defer c.Close()
			ctx := interruptible(nil)
			targets, err := c.Targets(ctx, o.route, query)
			if err != nil {
				return err
			}
			slices.SortFunc(targets, byName)
			rows := [][]string{{"ID", "NAME", "PLATFORM", "AGENT", "STATUS"}}
			objects := []map[string]string{}
			for _, t := range targets {
				rows = append(rows, []string{t.GetId(), t.GetName(), t.GetPlatform(), t.GetAgentVersion(), t.GetStatus()})
				objects = append(objects, map[string]string{
					"id": t.GetId(), "name": t.GetName(), "platform": t.GetPlatform(), "agent_version": t.GetAgentVersion(), "status": t.GetStatus(),
				})
			}
			if o.json {
				return printJSON(os.Stdout, map[string]any{"targets": objects})
			}
			return printTable(rows)
		},
	}
	cmd.Flags().StringArrayVar(&query.Tags, "tag", nil, "only nodes with this `Key=Value`; may be repeated")
	o.addIdentityFlags(cmd.Flags())
	return cmd
}
