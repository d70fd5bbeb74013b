package node

import (
	"encoding/base64"
	"fmt"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/internal/lazy"
)

// maxScriptSize leaves room in a command for both of its forms.
const maxScriptSize = 256 << 10

type Script struct {
	text string
	args []string
	// interpreter has a program and at most one argument, as Linux reads a #! line.
	interpreter []string
}

// ParseScript takes the text as editors save it: with a byte-order mark, or with CR LF at the ends of its lines.
func ParseScript(file []byte, args []string) (*Script, error) {
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(file))
	switch {
	case len(file) > maxScriptSize:
		return nil, fault.CommandTooLarge.New("the script is over the limit of 256 KiB").
			WithHint("put it on the node, and run it there")
	case err != nil || strings.ContainsRune(text, 0):
		return nil, fault.Invalid("the script is not text; put a program on the node, and run it there")
	}
	if end := strings.IndexAny(text, "\r\n"); end >= 0 && text[end] == '\r' {
		text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	}
	s := &Script{text: text, args: args}
	first, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	if words := firstLine().FindStringSubmatch(strings.TrimSpace(first)); words != nil {
		s.interpreter = []string{words[1]}
		if words[2] != "" {
			s.interpreter = append(s.interpreter, words[2])
		}
	}
	return s, nil
}

var firstLine = lazy.Regexp(`^#!\s*(\S+)\s*(.*)$`)

// Line is for sh. The file is only read, and has no name by then, so it
// needs no permission to execute and cannot be left behind.
func (s *Script) Line() string {
	words := s.interpreter
	if words == nil {
		words = []string{"sh"}
	}
	return fmt.Sprintf(
		`_file=$(mktemp 2>/dev/null || mktemp /dev/shm/tmp.XXXXXXXX) || exit 126; exec 8>"$_file" 9<"$_file"; rm -f "$_file"; `+
			`printf %%s %s >&8 || exit 126; exec %s /dev/fd/9 %s 8>&-`,
		Quote(s.text),
		QuoteAll(words),
		QuoteAll(s.args),
	)
}

var (
	forPowerShell = lazy.Regexp(`(?i)pwsh|powershell`)
	parameterName = lazy.Regexp(`^-[A-Za-z]\w*$`)
)

// PowerShell is for Windows.
func (s *Script) PowerShell() string {
	if s.interpreter != nil && !forPowerShell().MatchString(strings.Join(s.interpreter, " ")) {
		return `[Console]::Error.WriteLine('ssmd: on Windows, --script runs only PowerShell, and this has another #! line'); exit 126`
	}
	words := []string{"& ([ScriptBlock]::Create(" + psText(s.text) + "))"}
	for _, arg := range s.args {
		if !parameterName().MatchString(arg) {
			arg = psText(arg)
		}
		words = append(words, arg)
	}
	return strings.Join(words, " ")
}

// psText is an expression for any text. PowerShell has too many kinds of quote to escape.
func psText(text string) string {
	encoded := base64.StdEncoding.EncodeToString([]byte(text))
	return "([Text.Encoding]::UTF8.GetString([Convert]::FromBase64String('" + encoded + "')))"
}

// Interpreter returns the program of the #! line, or sh.
func (s *Script) Interpreter() string {
	if s.interpreter == nil {
		return "sh"
	}
	return s.interpreter[0]
}

// Words are the text and then the arguments.
func (s *Script) Words() []string { return append([]string{s.text}, s.args...) }

// String is for the audit record.
func (s *Script) String() string { return fmt.Sprintf("script [%s] %s", QuoteAll(s.args), s.text) }
