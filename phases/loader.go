package phases

import (
	_ "embed"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"sync"
)

var (
	//go:embed runners/probe.sh
	probeSource string
	//go:embed runners/launch.sh
	launchSource string
	//go:embed runners/runner.sh
	shSource string
	//go:embed runners/groups.py
	groupsSource string
	//go:embed runners/process.py
	processSource string
	//go:embed runners/chunks.py
	chunksSource string
	//go:embed runners/runner.py
	pythonSource string
)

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

// loadChunk keeps lines far below the terminal's limit even after quoting.
const loadChunk = 600

var packedPython = sync.OnceValue(func() string {
	return base64.StdEncoding.EncodeToString(deflate([]byte(groupsSource + processSource + chunksSource + pythonSource)))
})

// codeLines drops a shell source's comments, blank lines and indentation.
func codeLines(source string) []string {
	var lines []string
	for line := range strings.Lines(source) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	return lines
}

// probeLine replaces the session's shell with the loader. It is escaped by
// backslashes alone, because the tail of a torn line with quotes can wedge a
// shell. It does not contain the answer, so no echo can fake that. The leading
// space keeps it out of most histories.
func probeLine(nonce string) []byte {
	line := []byte(" exec sh -c ")
	for _, c := range []byte(strings.Join(codeLines(probeSource), " ")) {
		if plain := c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' || c == '-' || c == '_'; !plain {
			line = append(line, '\\')
		}
		line = append(line, c)
	}
	return fmt.Appendf(line, " %s\n", nonce)
}

// loadLines has the loader start a runner.
func loadLines(nonce string, runner Runner) []byte {
	if runner == PowerShell {
		return psLoadLines(nonce)
	}
	var lines []byte
	add := func(code string) { lines = fmt.Appendf(lines, "%s %s\n", nonce, code) }
	setSource := func(source string) {
		add("_source=")
		for chunk := range slices.Chunk([]byte(source), loadChunk) {
			add("_source=$_source" + quoteOnOneLine(string(chunk)))
		}
	}
	add(`_n=$(printf '\n.'); _n=${_n%.}`)
	setSource(strings.Join(codeLines(launchSource), "\n"))
	add(`eval "$_source"`)
	if runner == Sh {
		setSource(strings.Join(codeLines(shSource), "\n"))
	} else {
		setSource(packedPython())
	}
	add("_launch_" + string(runner))
	return lines
}
