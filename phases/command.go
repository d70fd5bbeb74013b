package phases

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ssmd/ssmd/internal/lazy"
	"github.com/ssmd/ssmd/internal/node"
)

// Command is what to run. Exactly one of Line and Argv is set.
type Command struct {
	// Line is a script for the node's sh.
	Line string
	// PowerShell, if set, takes Line's place on Windows.
	PowerShell string
	// Argv is a program and its exact arguments.
	Argv []string
	// Env holds NAME=value pairs to add to the session's environment.
	Env []string
	// Dir is the working directory. "~" and "~/" stand for the home directory.
	Dir string
	// User, if set, is who to run as, through sudo.
	User string
	// Terminal, if set, gives the command a terminal of that size, whose
	// output all arrives as stdout.
	Terminal *Size
	// TerminalModes are words for stty, such as "-echo", or "erase" and "^H".
	TerminalModes []string
	// SideTerminal gives the command a /dev/tty that nobody reads, beside exact
	// streams. It satisfies sudo's requiretty.
	SideTerminal bool
	// Login runs Line as sshd would: in the home directory, by the user's own
	// shell. An empty Line then starts that shell. It outlives its caller and its session.
	Login bool
	// InContainer lets a Login keep the session's variables.
	InContainer bool
	// Grace is the time between a cancel's SIGTERM and its SIGKILL; 300 ms if zero.
	Grace time.Duration
	// EndAtExit ends the output with the command, as a terminal does, even if a
	// child still holds it. Otherwise each stream goes on to its end of file.
	EndAtExit bool
	// SystemPath looks for programs on Unix only in the system's own folders.
	SystemPath bool
}

// Size is a terminal's size in characters.
type Size struct {
	Rows, Cols uint16
}

// ErrTooLarge marks a command over maxCommandSize.
var ErrTooLarge = errors.New("the command is too large")

var (
	envName  = lazy.Regexp(`^[A-Za-z_][A-Za-z0-9_]*$`)
	sttyWord = lazy.Regexp(`^(-?[a-z0-9]{1,10}|\^[@-_?])$`)
	userName = lazy.Regexp(`^[A-Za-z0-9_#][A-Za-z0-9_.@$\\-]*$`)
)

// ForUnix returns the command as a script for sh, but for its User.
func (c Command) ForUnix() string {
	// All on the command's first line, so that the shell's line numbers stay true.
	var script strings.Builder
	if c.Terminal != nil && len(c.TerminalModes) > 0 {
		script.WriteString("stty")
		for _, word := range c.TerminalModes {
			script.WriteString(" " + node.Quote(word))
		}
		script.WriteString(" 2>/dev/null; ")
	}
	if c.Dir != "" {
		fmt.Fprintf(&script, "cd %s || exit 126; ", quotePath(c.Dir))
	} else if c.Login {
		script.WriteString("cd 2>/dev/null; ")
	}
	if c.Login {
		script.WriteString("unset TERM; ")
	}
	if c.SystemPath {
		script.WriteString("export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/snap/bin; ")
	}
	for _, pair := range c.Env {
		fmt.Fprintf(&script, "export %s; ", node.Quote(pair))
	}
	switch {
	case !c.Login:
		script.WriteString(c.Line)
	case c.Line == "":
		script.WriteString("set -- -l\n" + node.ShLogin())
	default:
		script.WriteString("set -- -c " + node.Quote(c.Line) + "\n" + node.ShLogin())
	}
	if len(c.Argv) > 0 {
		script.WriteString("exec")
		for _, arg := range c.Argv {
			script.WriteString(" " + node.Quote(arg))
		}
	}
	return script.String()
}

func (c Command) needsTerminal() bool { return c.Terminal != nil || c.SideTerminal }

// Validate returns why c cannot be run, or nil.
func (c Command) Validate() error {
	switch {
	case c.Login && len(c.Argv) > 0:
		return errors.New("a login shell takes a line, not an argv")
	case !c.Login && c.Line == "" && (len(c.Argv) == 0 || c.Argv[0] == ""):
		return errors.New("the command is empty")
	case c.Line != "" && len(c.Argv) > 0:
		return errors.New("a command is a shell line or an argv, not both")
	case len(c.Argv) > 0 && strings.HasPrefix(c.Argv[0], "-"):
		return fmt.Errorf("the program name %.40q starts with a dash; give its path", c.Argv[0])
	case c.User != "" && !userName().MatchString(c.User):
		return fmt.Errorf("%.40q is not a user name", c.User)
	case c.Grace < 0 || c.Grace > maxGrace:
		return fmt.Errorf("the grace must be from 0 to %v", maxGrace)
	}
	for _, pair := range c.Env {
		if name, _, ok := strings.Cut(pair, "="); !ok || !envName().MatchString(name) {
			return fmt.Errorf("the environment variable %.40q is not of the form NAME=value", name)
		}
	}
	for _, word := range c.TerminalModes {
		if !sttyWord().MatchString(word) {
			return fmt.Errorf("%.40q is not a terminal mode", word)
		}
	}
	size := 0
	for _, text := range slices.Concat([]string{c.Line, c.PowerShell, c.Dir, c.User}, c.Argv, c.Env, c.TerminalModes) {
		if strings.IndexByte(text, 0) >= 0 {
			return errors.New("the command contains a NUL byte")
		}
		size += len(text) + 1
	}
	if size > maxCommandSize {
		return fmt.Errorf("%w: %d bytes, and the limit is 1 MiB", ErrTooLarge, size)
	}
	return nil
}

// quotePath is Quote for a path: a leading "~" means the home directory, and
// the result never starts with a dash or depends on CDPATH.
func quotePath(path string) string {
	switch {
	case path == "~" || strings.HasPrefix(path, "~/"):
		return `"$HOME"` + node.Quote(path[1:])
	case strings.HasPrefix(path, "/"):
		return node.Quote(path)
	default:
		return node.Quote("./" + path)
	}
}

// quoteOnOneLine is Quote for a shell whose $_n holds a newline.
func quoteOnOneLine(text string) string {
	return strings.ReplaceAll(node.Quote(text), "\n", `'"$_n"'`)
}
