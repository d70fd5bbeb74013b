package manifest

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Excludes are patterns as rsync has them. One that starts with a slash is
// matched from the tree's top, and any other at every depth. One that ends in a
// slash matches only directories.
type Excludes []string

// Validate refuses a pattern that could never match.
func (x Excludes) Validate() error {
	for _, pattern := range x {
		if strings.Trim(pattern, "/") == "" || !doublestar.ValidatePattern(asGlob(pattern)) {
			return fmt.Errorf("%.100q is not a pattern to exclude", pattern)
		}
		if strings.Contains(pattern, "[[:") {
			return fmt.Errorf("%.100q has a named class, which is not supported; write a range such as [a-z]", pattern)
		}
	}
	return nil
}

// To rsync, a brace is only a brace.
var literalBraces = strings.NewReplacer(`\\`, `\\`, `\{`, `\{`, `\}`, `\}`, `{`, `\{`, `}`, `\}`)

func asGlob(pattern string) string {
	if directory, withContents := strings.CutSuffix(pattern, "/***"); withContents {
		pattern = directory + "/"
		if directory == "" {
			pattern = "/*"
		}
	}
	return literalBraces.Replace(pattern)
}

// Within adds what the patterns mean inside a tree of this name, as site/tmp means /tmp in site.
func (x Excludes) Within(tree string) Excludes {
	all := slices.Clone(x)
	for _, pattern := range x {
		first, rest, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(pattern, "./"), "/"), "/")
		if rest != "" && tree != Top && doublestar.MatchUnvalidated(asGlob(first), tree) {
			all = append(all, "/"+rest)
		}
	}
	return all
}

// Match is about the name itself, and not the directories above it.
func (x Excludes) Match(name string, isDirectory bool) bool {
	return name != Top && slices.ContainsFunc(x, func(pattern string) bool {
		pattern, onlyDirectories := strings.CutSuffix(asGlob(pattern), "/")
		if strings.HasPrefix(pattern, "./") { // as tar's users write it
			pattern = pattern[1:]
		}
		pattern, anchored := strings.CutPrefix(pattern, "/")
		if !anchored {
			pattern = "**/" + pattern
		}
		return (isDirectory || !onlyDirectories) && doublestar.MatchUnvalidated(pattern, name)
	})
}

// Filter drops the entries that match, and all beneath them.
func (x Excludes) Filter(entries []Entry) []Entry {
	dropped := map[string]bool{}
	return slices.DeleteFunc(entries, func(entry Entry) bool {
		drop := dropped[path.Dir(entry.Name)] || x.Match(entry.Name, entry.Kind == Directory)
		if drop && entry.Kind == Directory {
			dropped[entry.Name] = true
		}
		return drop
	})
}
