package jobs

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/internal/lazy"
	"github.com/ssmd/ssmd/internal/node"
	"github.com/ssmd/ssmd/internal/spool"
	"github.com/ssmd/ssmd/phases"
)

const (
	defaultRecord, maxRecord = 64 << 20, 1 << 40
	defaultGrace             = 300 * time.Millisecond
	// The unit of ulimit.
	blockSize = 512
	// Linux limits one variable to 128 KiB.
	textChunk = 120_000
	// How often stop.sh looks at a job that is ending.
	graceTick = 50 * time.Millisecond
)

type Spec struct {
	Name    string
	Label   string
	Command phases.Command
	// Script, if set, is what Command runs.
	Script    *node.Script
	Stdin     spool.Buffer
	Timeout   time.Duration
	MaxRecord uint64
}

// Validate checks what needs no node.
func (s *Spec) Validate() error {
	switch {
	case s.Command.Terminal != nil || s.Command.SideTerminal:
		return fault.Invalid("a job has no terminal")
	case s.Command.EndAtExit:
		return fault.Invalid("a job's output goes on to its end of file, and cannot end at the exit")
	case s.MaxRecord > maxRecord:
		return fault.Invalid("a job's record can hold at most 1 TiB of each stream")
	case s.Timeout < 0:
		return fault.Invalid("a time limit cannot be negative")
	}
	return ValidateName(s.Name)
}

// program names what the job runs, and nothing that could be a secret.
func (s *Spec) program() string {
	line := s.Command.Line
	switch {
	case s.Script != nil:
		line = s.Script.Interpreter()
	case len(s.Command.Argv) > 0:
		line = s.Command.Argv[0]
	}
	if words := programOfLine().FindStringSubmatch(line); words != nil {
		return words[1]
	}
	return "sh"
}

// programOfLine passes over plain assignments, and matches nothing that it is unsure of.
var programOfLine = lazy.Regexp(
	`^\s*(?:\w+=(?:[\w./:@%+,=-]|'[^']*'|"[^"\\$\x60]*")*[ \t]+)*([\w./+-]{1,200})(?:$|[\s;|&<>])`)

func encoded(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// arm gives a step all that start.sh needs. The step's nonce becomes the job's id.
func (s *Spec) arm(st *step, own fingerprint) {
	blocks := (cmp.Or(s.MaxRecord, defaultRecord) + blockSize - 1) / blockSize
	grace := cmp.Or(s.Command.Grace, defaultGrace)
	st.set("record", strings.Join([]string{
		recordVersion,
		"id " + st.nonce,
		"program " + encoded(s.program()),
		"label " + encoded(s.Label),
		fmt.Sprint("limit ", blocks*blockSize),
		"grace " + inSeconds(grace),
		"salt " + own.salt,
		"fingerprint " + strings.Join(own.digests, " "),
	}, "\n"))
	st.set("salt", own.salt)
	st.set("blocks", blocks)
	st.set("grace", inSeconds(grace))
	st.set("grace_ticks", int64((grace+graceTick-1)/graceTick))
	st.set("timeout", inSeconds(s.Timeout))
	st.set("stdin", s.Stdin.Size())
	st.set("supervise", node.JobSupervisor())

	// The text goes by the environment: an argument is limited to 128 KiB, and ps shows it.
	var text strings.Builder
	for chunk := range slices.Chunk([]byte(s.Command.ForUnix()), textChunk) {
		name := fmt.Sprint("text", len(st.args))
		st.set(name, string(chunk))
		text.WriteString("${x_" + name + "}")
	}
	ours := "x_node x_name x_nonce x_keep x_random x_root x_first x_watch"
	for _, arg := range st.args {
		name, _, _ := strings.Cut(arg, "=")
		ours += " " + name
	}
	st.set("watch", fmt.Sprintf(`%seval "unset %s;%s"`, node.JobWatcher(), ours, &text))
}

func inSeconds(d time.Duration) string {
	if d == 0 {
		return "0"
	}
	return fmt.Sprintf("%.3f", d.Seconds())
}
