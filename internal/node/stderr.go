package node

import (
	"slices"
	"strings"
	"unicode"

	"github.com/ssmd/ssmd/internal/lazy"
)

var escapeSequence = lazy.Regexp(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a\x1b]*(\a|\x1b\\)|[ -/]*[0-~])`)

// Printable drops a node's escape sequences, and control characters other than newlines.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r == '\n' || unicode.IsPrint(r) {
			return r
		}
		return -1
	}, escapeSequence().ReplaceAllString(text, ""))
}

// SaysDenied reports whether any of a node's tools has complained of a permission. It is only for a hint.
func SaysDenied(stderr string) bool {
	return strings.Contains(strings.ToLower(stderr), "permission denied") || strings.Contains(stderr, "not permitted")
}

// Complaints keeps the two ends of a script's stderr, as the node is not trusted.
type Complaints []byte

func (c *Complaints) Write(p []byte) (int, error) {
	const half = 8 << 10
	*c = append(*c, p...)
	if len(*c) > 2*half {
		*c = append((*c)[:half], (*c)[len(*c)-half:]...)
	}
	return len(p), nil
}

// Summary makes one printable line of the start of stderr, without the lines that have a prefix to skip.
func Summary(stderr string, skip ...string) string {
	var lines []string
	for line := range strings.Lines(Printable(stderr)) {
		line = strings.TrimSpace(line)
		skipped := slices.ContainsFunc(skip, func(prefix string) bool { return strings.HasPrefix(line, prefix) })
		if line != "" && !skipped && len(lines) < 4 {
			lines = append(lines, line[:min(len(line), 500)])
		}
	}
	return strings.Join(lines, "; ")
}
