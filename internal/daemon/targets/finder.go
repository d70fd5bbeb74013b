package targets

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ssmd/ssmd/internal/daemon/lookup"
	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/session"
)

const (
	// A playbook asks for the same name with every task.
	cacheLifetime = 15 * time.Second
	// Host names cannot be searched for, so the list that has them is kept for
	// longer, and only the node that it names is asked about again.
	hostListLifetime = 5 * time.Minute
	// How long an identity that cannot read one node's tags is spared the attempt.
	rememberUnreadable = 5 * time.Minute
)

// Finder answers questions about names and tags from short-lived caches. The zero value works.
type Finder struct {
	tagged     lookup.Cache[[]Node]
	hosts      lookup.Cache[map[string][]Node]
	resolved   lookup.Cache[string]
	byHostName lookup.Cache[string] // the id that a name last led to, if not by its tag
	tags       lookup.Cache[map[string]string]
	unreadable lookup.Cache[bool]
	words      lookup.Cache[wordLookup]
}

// HasTag reports whether a node has a tag, given as Key=Value.
func (f *Finder) HasTag(ctx context.Context, id *session.Identity, node, tag string) (bool, error) {
	f.ReadTags(ctx, id, node)
	if tags, ok := f.tags.Load(id, node); ok {
		key, value, _ := strings.Cut(tag, "=")
		return tags[key] == value, nil
	}
	nodes, err := f.withTag(ctx, id, tag)
	return slices.ContainsFunc(nodes, func(n Node) bool { return n.ID == node }), err
}

// ReadTags has the tags of up to 100 nodes ready for HasTag, by one call. SSM
// cannot be asked about a tag and a node together, so an identity without
// tag:GetResources is left to list every node that has the tag.
func (f *Finder) ReadTags(ctx context.Context, id *session.Identity, nodes ...string) {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(node string) bool {
		_, known := f.tags.Load(id, node)
		return known
	})
	if _, unreadable := f.unreadable.Load(id, ""); unreadable || len(nodes) == 0 {
		return
	}
	_, _ = f.tags.Share(ctx, id, strings.Join(nodes, " "), func(ctx context.Context) (map[string]string, error) {
		found, err := tagsOf(ctx, id, nodes)
		if err != nil {
			f.unreadable.Store(id, "", true, rememberUnreadable)
		}
		for node, tags := range found {
			f.tags.Store(id, node, tags, cacheLifetime)
		}
		return nil, err
	})
}

func (f *Finder) withTag(ctx context.Context, id *session.Identity, tag string) ([]Node, error) {
	return f.tagged.Get(ctx, id, tag, cacheLifetime, func(ctx context.Context) ([]Node, error) { return list(ctx, id, tag) })
}

func list(ctx context.Context, id *session.Identity, tags ...string) (all []Node, err error) {
	err = List(ctx, id, tags, nil, func(nodes []Node) error {
		all = append(all, nodes...)
		return nil
	})
	return all, err
}

// Resolve returns the id of the one node with a name: its Name tag, or failing
// that the name that Describe shows. visible hides nodes from the error.
func (f *Finder) Resolve(ctx context.Context, id *session.Identity, name string, visible func(id string) bool) (string, error) {
	if name == "" {
		return "", fault.Invalid("the name after " + NamePrefix + " is empty")
	}
	if node := f.stillNamed(ctx, id, name); node != "" {
		return node, nil
	}
	matches, err := f.withTag(ctx, id, "Name="+name)
	if err == nil && len(matches) == 0 {
		matches, err = f.withHostName(ctx, id, name)
	}
	switch {
	case err != nil:
		return "", err
	case len(matches) == 1:
		return matches[0].ID, nil
	case len(matches) == 0:
		return "", &fault.Error{
			Reason: fault.NoSuchTarget, Hint: "`ssmd targets` lists the nodes",
			Cause: fmt.Sprintf("no managed node is named %q in %s, as seen by %s", name, id.Config().AWS.Region, id.Config().Label),
		}
	}
	return "", ambiguous(name, matches, visible)
}

func ambiguous(name string, matches []Node, visible func(id string) bool) error {
	var listed []string
	for _, n := range matches {
		if len(listed) < pageSize && visible(n.ID) {
			listed = append(listed, n.ID+" ("+n.Status+")")
		}
	}
	return &fault.Error{
		Reason: fault.AmbiguousTarget, Hint: "give the id, or --tag Name=NAME for all of them",
		Cause: fmt.Sprintf("%d nodes are named %q: %s", len(matches), name, strings.Join(listed, ", ")),
	}
}

// stillNamed returns the node that a host name led to, if it has that name still and is online.
func (f *Finder) stillNamed(ctx context.Context, id *session.Identity, name string) string {
	last, ok := f.byHostName.Load(id, name)
	if !ok {
		return ""
	}
	node, _ := f.resolved.Get(ctx, id, name, cacheLifetime, func(ctx context.Context) (string, error) {
		found, err := Lookup(ctx, id, last)
		if err != nil || found == nil || found.Name != name || found.Status != "Online" {
			return "", err
		}
		return last, nil
	})
	return node
}

func (f *Finder) withHostName(ctx context.Context, id *session.Identity, name string) ([]Node, error) {
	hosts, err := f.hosts.Get(ctx, id, "", cacheLifetime, func(ctx context.Context) (map[string][]Node, error) {
		all, err := list(ctx, id)
		hosts := map[string][]Node{}
		for _, n := range all {
			hosts[n.Name] = append(hosts[n.Name], n)
		}
		return hosts, err
	})
	if matches := hosts[name]; err == nil && len(matches) == 1 {
		f.byHostName.Store(id, name, matches[0].ID, hostListLifetime)
		f.resolved.Store(id, name, matches[0].ID, cacheLifetime)
	}
	return hosts[name], err
}
