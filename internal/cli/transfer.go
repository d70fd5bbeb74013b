package cli

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/ssmd/ssmd/client"
	"github.com/ssmd/ssmd/internal/front/fleet"
	"github.com/ssmd/ssmd/internal/front/localfs"
	ssmdv1 "github.com/ssmd/ssmd/proto/ssmd/v1"
)

type transferOptions struct {
	common
	client.TransferOptions
	mode      string
	bucket    ssmdv1.Bucket
	bucketMiB int64
}

func (o *transferOptions) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVarP(&o.Recursive, "recursive", "r", false, "copy a directory and all in it")
	flags.StringVar(&o.mode, "mode", "", "give the file this `octal` mode")
	flags.StringVar(&o.User, "user", "", "read or write on the node as this user, through sudo")
	flags.IntVar(&o.Parallel, "parallel", 0, "stripe a large file over this many sessions, up to 16 (default 3)")
	flags.StringVar(&o.bucket.Name, "bucket", "", "send very large files by way of this S3 bucket")
	flags.Int64Var(&o.bucketMiB, "bucket-min-size", 32, "use the bucket for files of at least this many `MiB`")
	flags.StringVar(&o.bucket.Region, "bucket-region", "", "the bucket's region (default: ask S3)")
	flags.StringVar(&o.bucket.EndpointUrl, "bucket-endpoint", "", "reach S3 at this `URL`")
	flags.BoolVar(&o.bucket.PathStyle, "bucket-path-style", false, "put the bucket's name in the URL's path")
	flags.StringVar(&o.bucket.Sse, "bucket-sse", "", "server-side encryption: AES256 or aws:kms")
	flags.StringVar(&o.bucket.SseKmsKeyId, "bucket-sse-key", "", "the KMS key for aws:kms")
	o.addRouteFlags(flags)
}

func (o *transferOptions) complete(cmd *cobra.Command) error {
	if cmd.Flags().Changed("mode") {
		bits, err := strconv.ParseUint(o.mode, 8, 12)
		if err != nil {
			return usageError(cmd, fmt.Errorf("--mode %q is not an octal mode such as 0644", o.mode))
		}
		o.Mode = new(localfs.Mode(uint32(bits)))
	}
	if o.Parallel < 0 || o.bucketMiB < 1 || o.bucketMiB > 1<<30 {
		return usageError(cmd, errors.New("--parallel and --bucket-min-size must be positive"))
	}
	o.bucket.MinSize = o.bucketMiB << 20
	if o.bucket.GetName() != "" {
		o.Bucket = &o.bucket
	}
	return nil
}

func putCommand() *cobra.Command {
	var o transferOptions
	var many fleetOptions
	cmd := &cobra.Command{
		Use:   "put [flags] TARGET LOCAL REMOTE",
		Short: "Copy a file or a tree to a node",
		Long: "Copy a file or a tree to a node. The copy appears in one step, once both ends agree on\n" +
			"its SHA-256. LOCAL may be - for stdin, and REMOTE a directory.",
		Example: "  ssmd put i-0123456789abcdef0 app.conf /etc/app/ --user root\n  ssmd put --tag Env=prod -r site /tmp",
		RunE: func(cmd *cobra.Command, args []string) error {
			if !many.chosen() || len(args) == 3 {
				if err := arguments(3, 3)(cmd, args); err != nil {
					return err
				}
				o.route.Target, args = args[0], args[1:]
			}
			if err := errors.Join(many.validate(cmd, o.route.Target), o.complete(cmd), arguments(2, 2)(cmd, args)); err != nil {
				return err
			}
			local, remote := args[0], args[1]
			if many.chosen() {
				return o.putOnFleet(&many, local, remote)
			}
			return o.run(local, func(ctx context.Context, c *client.Client) (*ssmdv1.TransferResult, error) {
				if local == "-" {
					return c.PutReader(ctx, o.route, os.Stdin, remote, o.TransferOptions)
				}
				return c.Put(ctx, o.route, local, remote, o.TransferOptions)
			})
		},
	}
	many.addFlags(cmd.Flags())
	o.addFlags(cmd)
	return cmd
}

func (o *transferOptions) putOnFleet(many *fleetOptions, local, remote string) error {
	source := os.Stdin
	if local != "-" {
		var err error
		if source, err = os.Open(local); err != nil {
			return err
		}
		defer source.Close()
	} else if many.File == "-" {
		return errors.New("stdin cannot be both the targets and the file")
	}
	var once *fleet.Spool // for what can be read only once
	info, err := source.Stat()
	canReopen := err == nil && local != "-" && (info.Mode().IsRegular() || info.IsDir())
	if !canReopen {
		if once, err = fleet.NewSpool(source); err != nil {
			return err
		}
	}
	work := func(ctx context.Context, c *client.Client, node fleet.Member, screen *console) (jsonResult, error) {
		began := time.Now()
		route := o.route
		options := o.TransferOptions
		route.Target = node.Target
		options.OnWarning = func(text string) { say(screen.writer(os.Stderr), "%s", text) }
		var result *ssmdv1.TransferResult
		var err error
		if once != nil {
			result, err = c.PutReader(ctx, route, once.NewReader(), remote, options)
		} else {
			result, err = c.Put(ctx, route, local, remote, options)
		}
		return asJSON(newTransferSummary(node.Label, result, began, err)), err
	}
	failed := func(node string, err error) jsonResult { return asJSON(newTransferSummary(node, nil, time.Now(), err)) }
	return many.run(&o.common, fleetJob{method: "Put", work: work, failed: failed})
}

func getCommand() *cobra.Command {
	var o transferOptions
	cmd := &cobra.Command{
		Use:   "get [flags] TARGET REMOTE LOCAL",
		Short: "Copy a file or a tree from a node",
		Long: "Copy a file or a tree from a node. The copy appears in one step, once both ends agree on\n" +
			"its SHA-256. LOCAL may be a directory, or - for stdout, where a tree comes as a tar stream.",
		Example: "  ssmd get i-0123456789abcdef0 /var/log/messages . --user root",
		Args:    arguments(3, 3),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.complete(cmd); err != nil {
				return err
			}
			remote, local := args[1], args[2]
			o.route.Target = args[0]
			if local == "-" && o.json {
				return usageError(cmd, errors.New("stdout cannot hold both the file and --json"))
			}
			return o.run(remote, func(ctx context.Context, c *client.Client) (*ssmdv1.TransferResult, error) {
				if local != "-" {
					return c.Get(ctx, o.route, remote, local, o.TransferOptions)
				}
				if isTerminal(os.Stdout) {
					o.OnProgress = nil
				}
				return c.GetWriter(ctx, o.route, remote, os.Stdout, o.TransferOptions)
			})
		},
	}
	o.addFlags(cmd)
	return cmd
}

func (o *transferOptions) run(name string, transfer func(context.Context, *client.Client) (*ssmdv1.TransferResult, error)) error {
	began, screen := time.Now(), newConsole()
	o.OnProgress = newProgress(screen, name).update
	o.OnWarning = func(text string) { say(screen.writer(os.Stderr), "%s", text) }
	var result *ssmdv1.TransferResult
	c, err := o.connect()
	if err == nil {
		result, err = transfer(interruptible(nil), c)
		screen.setStatus("")
	}
	summary := newTransferSummary(o.route.Target, result, began, err)
	if o.verbose && err == nil {
		say(os.Stderr, "%q: %s in %.2fs; sessions: %d, parts sent again: %d, unchanged: %v",
			summary.Path, byteCount(float64(summary.Bytes)), summary.Seconds, summary.Sessions, summary.Retries, summary.Unchanged)
	}
	if o.json {
		err = errors.Join(err, printJSON(os.Stdout, summary))
	}
	return err
}

// transferSummary is what --json prints.
type transferSummary struct {
	Target  string        `json:"target"`
	Seconds float64       `json:"seconds"`
	Error   *client.Error `json:"error,omitempty"`
	*transferred
}

type transferred struct {
	Path      string `json:"path"`
	Bytes     int64  `json:"bytes"`
	SHA256    string `json:"sha256"`
	Unchanged bool   `json:"unchanged"`
	Sessions  uint32 `json:"sessions"`
	Retries   uint32 `json:"retries"`
	ViaS3     bool   `json:"via_s3"`
}

func newTransferSummary(target string, r *ssmdv1.TransferResult, began time.Time, err error) transferSummary {
	summary := transferSummary{Target: target, Seconds: secondsSince(began), Error: asFailure(err)}
	if err == nil {
		summary.transferred = &transferred{
			Path: r.GetPath(), Bytes: r.GetDigest().GetSize(), SHA256: hex.EncodeToString(r.GetDigest().GetSha256()),
			Unchanged: r.GetUnchanged(), Sessions: r.GetSessions(), Retries: r.GetRetries(), ViaS3: r.GetViaS3(),
		}
	}
	return summary
}
