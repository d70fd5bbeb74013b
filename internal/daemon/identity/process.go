package identity

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ssmd/ssmd/phases"
)

// process is a credential_process.
type process struct {
	text string // as the file has it
	argv []string
	// dir is the caller's directory, if a path in argv is relative to that.
	dir string
}

func newProcess(text, dir string) process {
	p := process{text: text}
	p.argv, _ = splitWords(text)
	if dir == "" || len(p.argv) == 0 {
		return p
	}
	isPathInDir := func(word string) bool {
		if option, value, ok := strings.Cut(word, "="); ok && strings.HasPrefix(option, "-") {
			word = value
		}
		_, err := os.Stat(filepath.Join(dir, word))
		isRelative := word != "" && !filepath.IsAbs(word)
		looksLikePath := strings.HasPrefix(word, "./") || strings.HasPrefix(word, "../")
		return isRelative && (err == nil || looksLikePath)
	}
	programIsRelative := strings.Contains(p.argv[0], "/") && !filepath.IsAbs(p.argv[0])
	arguments := p.argv[1:]
	if i := slices.Index(arguments, "-c"); i >= 0 { // a shell's script can name paths too
		arguments = slices.Concat(arguments, strings.Fields(strings.Join(arguments[i:], " ")))
	}
	if programIsRelative || slices.ContainsFunc(arguments, isPathInDir) {
		p.dir = dir
	}
	return p
}

// sdkSafe keeps a quoted word on one line, and its # and ; from starting a comment.
var sdkSafe = strings.NewReplacer("#", `'\#'`, ";", `'\;'`, "\n", `'"${IFS#??}"'`)

// shellLine makes the SDK's sh run the words, and read none of them.
func (p process) shellLine() string {
	if len(p.argv) == 0 {
		return "echo credential_process has a quote that is not closed >&2 && exit 2"
	}
	line := "exec"
	if p.dir != "" {
		line = "cd " + sdkSafe.Replace(phases.Quote(p.dir)) + " && exec"
	}
	for _, word := range p.argv {
		line += " " + sdkSafe.Replace(phases.Quote(word))
	}
	return line
}

// definition goes into the identity's hash, which journals hold. So a line that
// is one quoted word stays without its quotes.
func (p process) definition() []string {
	definition := []string{"process", p.text}
	if len(p.argv) == 1 {
		definition[1] = p.argv[0]
	}
	if p.dir != "" {
		definition = append(definition, p.dir)
	}
	return definition
}

// usesDirectory reports whether any credential_process depends on the caller's directory.
func (f awsFiles) usesDirectory(dir string) bool {
	if dir == "" || !strings.Contains(strings.ToLower(f.settings+f.keys), "credential_process") {
		return false
	}
	_, setting := syntax()
	return slices.ContainsFunc(joinProcessLines(f.settings+"\n"+f.keys), func(line string) bool {
		if !strings.HasPrefix(strings.ToLower(strings.TrimSpace(line)), "credential_process") {
			return false
		}
		match := setting.FindStringSubmatch(line)
		return match != nil && newProcess(match[3], dir).dir != ""
	})
}
