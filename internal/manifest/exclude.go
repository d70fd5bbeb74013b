package manifest

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ssmd/ssmd/internal/lazy"
)

// Excludes are patterns as rsync has them. One that starts with a slash is
// matched from the tree's top, and any other at every depth. One that ends in a
// slash matches only directories. Only ** matches a slash.
type Excludes []string

// Matcher is Excludes, compiled.
type Matcher []rule

type rule struct {
	*regexp.Regexp
	onlyDirectories bool
}

// Validate refuses a pattern that could never match.
func (x Excludes) Validate() error {
	for _, pattern := range x {
		if _, err := compile(pattern); err != nil || strings.Trim(pattern, "/") == "" {
			return fmt.Errorf("%.100q is not a pattern to exclude", pattern)
		}
	}
	return nil
}

// Compile passes over what Validate refuses.
func (x Excludes) Compile() (m Matcher) {
	for _, pattern := range x {
		if compiled, err := compile(pattern); err == nil {
			m = append(m, compiled)
		}
	}
	return m
}

var excludeToken = lazy.Regexp(`(?s)\*\*+|\\.|\[[!^]?\]?(?:\[:\w+:\]|[^\]])*\]|.`)

func compile(pattern string) (r rule, err error) {
	if directory, withContents := strings.CutSuffix(pattern, "/***"); withContents {
		pattern = directory + "/"
		if directory == "" {
			pattern = "/*"
		}
	}
	pattern, r.onlyDirectories = strings.CutSuffix(asBytes(pattern), "/")
	if strings.HasPrefix(pattern, "./") { // as tar's users write it
		pattern = pattern[1:]
	}
	start := "/" // names are matched with a slash before them
	if rest, isAnchored := strings.CutPrefix(pattern, "/"); isAnchored {
		start, pattern = "^/", rest
	} else if strings.HasPrefix(pattern, "**") {
		start = ""
	}
	body := regexp.QuoteMeta(pattern)
	if strings.ContainsAny(pattern, "*?[") { // only then does a backslash escape
		body = excludeToken().ReplaceAllStringFunc(pattern, translateExclude)
	}
	r.Regexp, err = regexp.Compile("(?s)" + start + body + "$")
	return r, err
}

func translateExclude(token string) string {
	switch {
	case strings.HasPrefix(token, "**"):
		return ".*"
	case token == "*":
		return "[^/]*"
	case token == "?":
		return "[^/]"
	case token == "[":
		return "(" // which is refused
	}
	if class, isNegated := strings.CutPrefix(translateToken(token), "[^"); isNegated {
		return "[^" + strings.TrimSuffix(class, "]") + "/]"
	}
	return translateToken(token)
}

// Exactly returns a pattern for one name of a tree. A pattern is text, so a star stands for any bytes that are not.
func Exactly(name string) string {
	if strings.ContainsAny(name, "*?[") || !utf8.ValidString(name) {
		name = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(name)
	}
	return "/" + strings.ToValidUTF8(name, "*")
}

// Within adds what the patterns mean inside a tree of this name, as site/tmp means /tmp in site.
func (x Excludes) Within(tree string) Excludes {
	all := slices.Clone(x)
	for _, pattern := range x {
		first, rest, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(pattern, "./"), "/"), "/")
		if rest != "" && (Excludes{first}).Compile().Match(tree, true) {
			all = append(all, "/"+rest)
		}
	}
	return all
}

// Match is about the name itself, and not the directories above it.
func (m Matcher) Match(name string, isDirectory bool) bool {
	return name != Top && slices.ContainsFunc(m, func(r rule) bool {
		return (isDirectory || !r.onlyDirectories) && r.MatchString("/"+asBytes(name))
	})
}

// Filter drops the entries that match, and all beneath them.
func (m Matcher) Filter(entries []Entry) []Entry {
	dropped := map[string]bool{}
	return slices.DeleteFunc(entries, func(entry Entry) bool {
		drop := dropped[path.Dir(entry.Name)] || m.Match(entry.Name, entry.Kind == Directory)
		if drop && entry.Kind == Directory {
			dropped[entry.Name] = true
		}
		return drop
	})
}
