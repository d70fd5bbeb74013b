package jobs

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ssmd/ssmd/internal/daemon/nodescript"
	"github.com/ssmd/ssmd/internal/daemon/script"
	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/internal/spool"
	"github.com/ssmd/ssmd/session"
)

const (
	defaultRecord, maxRecord = 64 << 20, 1 << 40
	defaultGrace             = 300 * time.Millisecond
	// The unit of ulimit.
	blockSize = 512
	// Linux limits one variable to 128 KiB.
	textChunk  = 120_000
	maxSummary = 200
)

// Spec is a job to start.
type Spec struct {
	Name    string
	Command session.Command
	// Script, if set, is what Command runs.
	Script *script.Script
	// Text is the command as people read it.
	Text      string
	Stdin     spool.Buffer
	Timeout   time.Duration
	MaxRecord uint64
}

// Validate checks what needs no node.
func (s *Spec) Validate() error {
	switch {
	case s.Command.Terminal != nil || s.Command.SideTerminal:
		return fault.Invalid("a job has no terminal")
	case s.MaxRecord > maxRecord:
		return fault.Invalid("a job's record can hold at most 1 TiB of each stream")
	case s.Timeout < 0:
		return fault.Invalid("a time limit cannot be negative")
	}
	return ValidateName(s.Name)
}

// aspects are what must be equal in a repeat, in the order of a fingerprint.
var aspects = []string{"command", "environment", "directory", "stdin"}

// fingerprint is part of the record's format, so it may depend on nothing that
// a release could change. It is salted, as the environment may hold secrets.
func (s *Spec) fingerprint(target string) ([]string, error) {
	c := s.Command
	command := []string{"line", c.Line}
	switch {
	case s.Script != nil:
		command = append([]string{"script"}, s.Script.Words()...)
	case len(c.Argv) > 0:
		command = append([]string{"argv"}, c.Argv...)
	case c.Login:
		command = []string{"login", c.Line}
	}
	var digests []string
	for _, aspect := range []io.Reader{joined(command...), joined(effective(c.Env)...), joined(c.Dir), s.Stdin.Reader()} {
		mac := hmac.New(sha256.New, []byte(target+"/"+s.Name))
		if _, err := io.Copy(mac, aspect); err != nil {
			return nil, err
		}
		digests = append(digests, fmt.Sprintf("%.16x", mac.Sum(nil)))
	}
	return digests, nil
}

func joined(words ...string) io.Reader { return strings.NewReader(strings.Join(words, "\x00")) }

// effective returns each variable's last value, by name.
func effective(env []string) []string {
	byName := map[string]string{}
	for _, pair := range env {
		name, _, _ := strings.Cut(pair, "=")
		byName[name] = pair
	}
	return slices.Sorted(maps.Values(byName))
}

// arm gives a step all that start.sh needs. The step's nonce becomes the job's id.
// With no fingerprint, the node must add that to the record.
func (s *Spec) arm(st *step, fingerprint []string) {
	blocks := (cmp.Or(s.MaxRecord, defaultRecord) + blockSize - 1) / blockSize
	grace := cmp.Or(s.Command.Grace, defaultGrace)
	summary := base64.StdEncoding.EncodeToString([]byte(s.Text[:min(len(s.Text), maxSummary)]))
	record := fmt.Sprintf("%s\nid %s\ncommand %s\nlimit %d\ngrace %s", recordVersion, st.nonce, summary, blocks*blockSize, inSeconds(grace))
	if fingerprint != nil {
		record += "\nfingerprint " + strings.Join(fingerprint, " ")
	}
	st.set("record", record)
	st.set("blocks", blocks)
	st.set("grace", inSeconds(grace))
	st.set("timeout", inSeconds(s.Timeout))
	st.set("stdin", s.Stdin.Size())
	st.set("supervise", nodescript.Join(sources, "common sweep supervise", ".sh"))

	// The text goes by the environment: an argument is limited to 128 KiB, and ps shows it.
	var text strings.Builder
	for chunk := range slices.Chunk([]byte(s.Command.ForUnix()), textChunk) {
		name := fmt.Sprint("text", len(st.args))
		st.set(name, string(chunk))
		text.WriteString("${x_" + name + "}")
	}
	ours := "x_node x_name x_nonce x_keep x_root x_first x_watch x_stdout x_stderr"
	for _, arg := range st.args {
		name, _, _ := strings.Cut(arg, "=")
		ours += " " + name
	}
	st.set("watch", fmt.Sprintf(`%seval "unset %s;%s"`, nodescript.Join(sources, "watch", ".sh"), ours, &text))
}

func inSeconds(d time.Duration) string {
	if d == 0 {
		return "0"
	}
	return fmt.Sprintf("%.3f", d.Seconds())
}
