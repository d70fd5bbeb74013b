package phases

import "strings"

// Runner names a kind of runner.
type Runner string

// The runners. Auto prefers Python and falls back to sh.
const (
	Auto   Runner = ""
	Python Runner = "python"
	Sh     Runner = "sh"
	// PowerShell is chosen by itself, on Windows.
	PowerShell Runner = "powershell"
)

// codeLines drops a source's comments, blank lines and indentation.
func codeLines(source string) []string {
	var lines []string
	for line := range strings.Lines(source) {
		line = strings.TrimSpace(line)
		if line != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	return lines
}
