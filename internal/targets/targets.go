// Package targets finds managed nodes by name and by tag.
package targets

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/ssm/types"
	"golang.org/x/sync/singleflight"

	"github.com/ssmd/ssmd/session"
)

// NamePrefix marks a target that is a name and not an id.
const NamePrefix = "name:"

// The ways in which a name can fail.
const (
	ReasonAmbiguous session.Reason = "AMBIGUOUS_TARGET"
	ReasonNoMatch   session.Reason = "NO_SUCH_TARGET"
)

const (
	pageSize    = 50
	listTimeout = 5 * time.Minute
	// Names are a nicety, and a private network may have no way to their service.
	namesTimeout = 3 * time.Second
	// A playbook asks for the same name with every task.
	cacheLifetime = 15 * time.Second
)

// Node is a managed node.
type Node struct {
	ID, Name, Platform, AgentVersion, Status string
}

// Filters turns Key=Value pairs into what Describe takes.
func Filters(tags []string) (filters []types.InstanceInformationStringFilter, err error) {
	for _, tag := range tags {
		key, value, ok := strings.Cut(tag, "=")
		if !ok || key == "" || value == "" {
			return nil, session.Invalid(fmt.Sprintf("the tag %.60q is not of the form Key=Value", tag))
		}
		i := slices.IndexFunc(filters, func(f types.InstanceInformationStringFilter) bool { return *f.Key == "tag:"+key })
		if i < 0 {
			i, filters = len(filters), append(filters, types.InstanceInformationStringFilter{Key: new("tag:" + key)})
		}
		filters[i].Values = append(filters[i].Values, value)
	}
	return filters, nil
}

// Describe calls onPage for each page of the nodes that pass the filters.
func Describe(ctx context.Context, id *session.Identity, filters []types.InstanceInformationStringFilter, onPage func([]Node) error) error {
	client := ssm.NewFromConfig(id.Config().AWS, func(o *ssm.Options) { o.RetryMaxAttempts = 6 })
	pages := ssm.NewDescribeInstanceInformationPaginator(client, &ssm.DescribeInstanceInformationInput{Filters: filters, MaxResults: aws.Int32(pageSize)})
	for pages.HasMorePages() {
		pageCtx, cancel := context.WithTimeout(ctx, time.Minute)
		page, err := pages.NextPage(pageCtx)
		cancel()
		if err != nil {
			return cmp.Or[error](ctx.Err(), id.Explain("ssm:DescribeInstanceInformation", "*", err))
		}
		var nodes []Node
		for _, n := range page.InstanceInformationList {
			nodes = append(nodes, Node{
				ID: aws.ToString(n.InstanceId), Name: cmp.Or(aws.ToString(n.Name), aws.ToString(n.ComputerName)),
				Platform:     strings.TrimSpace(cmp.Or(aws.ToString(n.PlatformName), string(n.PlatformType)) + " " + aws.ToString(n.PlatformVersion)),
				AgentVersion: aws.ToString(n.AgentVersion), Status: string(n.PingStatus),
			})
		}
		if err := onPage(nodes); err != nil {
			return err
		}
	}
	return nil
}

// Lookup describes one node, if SSM knows it.
func Lookup(ctx context.Context, id *session.Identity, target string) (found *Node, err error) {
	filter := []types.InstanceInformationStringFilter{{Key: new("InstanceIds"), Values: []string{target}}}
	err = Describe(ctx, id, filter, func(nodes []Node) error {
		if len(nodes) > 0 {
			found = &nodes[0]
		}
		return nil
	})
	return found, err
}

// Finder answers questions about tags from a short-lived cache. The zero value works.
type Finder struct {
	lookups singleflight.Group
	cache   sync.Map // of []Node
}

// Tagged returns the nodes with a tag, given as Key=Value, or all if it is empty.
func (f *Finder) Tagged(ctx context.Context, id *session.Identity, tag string) ([]Node, error) {
	key := fmt.Sprintf("%s %s %s %q", id.Config().Key, id.Config().AWS.Region, id.Endpoint(), tag)
	if nodes, ok := f.cache.Load(key); ok {
		return nodes.([]Node), nil
	}
	lookup := f.lookups.DoChan(key, func() (any, error) {
		var all []Node
		filters, err := Filters(slices.DeleteFunc([]string{tag}, func(tag string) bool { return tag == "" }))
		if err != nil {
			return all, err
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), listTimeout)
		defer cancel()
		err = Describe(ctx, id, filters, func(nodes []Node) error {
			all = append(all, nodes...)
			return nil
		})
		if err == nil {
			f.cache.Store(key, all)
			time.AfterFunc(cacheLifetime, func() { f.cache.Delete(key) })
		}
		return all, err
	})
	select {
	case result := <-lookup:
		return result.Val.([]Node), result.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Resolve returns the id of the one node with a name: its Name tag, or failing
// that the name that Describe shows. visible hides nodes from the error.
func (f *Finder) Resolve(ctx context.Context, id *session.Identity, name string, visible func(id string) bool) (string, error) {
	if name == "" {
		return "", session.Invalid("the name after " + NamePrefix + " is empty")
	}
	matches, err := f.Tagged(ctx, id, "Name="+name)
	if err == nil && len(matches) == 0 {
		matches, err = f.Tagged(ctx, id, "")
		matches = slices.DeleteFunc(slices.Clone(matches), func(n Node) bool { return n.Name != name })
	}
	switch {
	case err != nil:
		return "", err
	case len(matches) == 1:
		return matches[0].ID, nil
	case len(matches) == 0:
		return "", &session.Error{
			Reason: ReasonNoMatch, Hint: "`ssmd targets` lists the nodes",
			Cause: fmt.Sprintf("no managed node is named %q in %s, as seen by %s", name, id.Config().AWS.Region, id.Config().Label),
		}
	}
	var listed []string
	for _, n := range matches {
		if visible(n.ID) {
			listed = append(listed, n.ID+" ("+n.Status+")")
		}
	}
	return "", &session.Error{
		Reason: ReasonAmbiguous, Hint: "give the id, or --tag Name=NAME for all of them",
		Cause: fmt.Sprintf("%d nodes are named %q: %s", len(matches), name, strings.Join(listed[:min(len(listed), 50)], ", ")),
	}
}
