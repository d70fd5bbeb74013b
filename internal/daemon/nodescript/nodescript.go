// Package nodescript assembles the daemon's own scripts for a node, and reads their complaints.
package nodescript

import (
	"io/fs"
	"slices"
	"strings"

	"github.com/ssmd/ssmd/phases"
)

// Join returns the named files of scripts/ as one text, without their comments. One that is missing is left out.
func Join(sources fs.FS, names, extension string) string {
	var text strings.Builder
	for name := range strings.FieldsSeq(names) {
		file, _ := fs.ReadFile(sources, "scripts/"+name+extension)
		for line := range strings.Lines(string(file)) {
			line = strings.TrimLeft(line, "\t")
			if line[0] != '#' && line[0] != '\n' {
				text.WriteString(line)
			}
		}
	}
	return text.String()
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
	for line := range strings.Lines(phases.Printable(stderr)) {
		line = strings.TrimSpace(line)
		skipped := slices.ContainsFunc(skip, func(prefix string) bool { return strings.HasPrefix(line, prefix) })
		if line != "" && !skipped && len(lines) < 4 {
			lines = append(lines, line[:min(len(line), 500)])
		}
	}
	return strings.Join(lines, "; ")
}
