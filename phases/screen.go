package phases

import (
	"strings"

	"github.com/ssmd/ssmd/internal/lazy"
	"github.com/ssmd/ssmd/internal/node"
)

// screen keeps the latest terminal output that was not a frame.
type screen struct {
	tail []byte
}

const secretWords = `(pass(word|phrase|code|wort)|verification code|` +
	`mot de passe|contraseña|senha|пароль|密码|パスワード)`

var (
	askingSecret = lazy.Regexp(`(?i)(` + secretWords + `|\[sudo)[^\n]*[:：] *$`)
	askedSecret  = lazy.Regexp(`(?m)(\[sudo\] [^\n]*|^Password): *$`)
	// Its prompt, its banner or its window's title, or else its complaint about the probe for sh.
	powerShellSign = lazy.Regexp(`PS ([A-Z]:\\|/)[^\n>]*>|Windows ?PowerShell|CategoryInfo|ParserError`)
)

func (s *screen) add(output []byte) {
	s.tail = append(s.tail, output...)
	if extra := len(s.tail) - keptOutput; extra > 0 {
		s.tail = s.tail[:copy(s.tail, s.tail[extra:])]
	}
}

func (s *screen) text() string { return node.Printable(string(s.tail)) }

func (s *screen) showsPowerShell() bool {
	return powerShellSign().Match(s.tail) || powerShellSign().MatchString(s.text())
}

// askingPassword reports whether the cursor stands at a password prompt.
func (s *screen) askingPassword() bool { return askingSecret().MatchString(s.text()) }

// askedPassword reports a prompt of sudo or su anywhere: one that has been
// answered has swallowed a probe.
func (s *screen) askedPassword() bool { return askedSecret().MatchString(s.text()) }

// lastLines returns the end of the output, fit to print, without echoes of the probe.
func (s *screen) lastLines(nonce string) string {
	const most = 8
	var lines []string
	for line := range strings.Lines(s.text()) {
		if strings.Contains(line, nonce) {
			line, _, _ = strings.Cut(line, " exec sh -c ")
		}
		line = strings.TrimRight(line, " \n")
		if line != "" && !strings.Contains(line, nonce) {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines[max(0, len(lines)-most):], "\n")
}
