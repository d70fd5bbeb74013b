package filetrace

import (
	"bytes"
	"path"
	"strconv"
	"strings"

	"github.com/ssmd/ssmd/internal/lazy"
)

var (
	scpLine   = lazy.Regexp(`(?s)^(?:\S*/)?scp((?: +-[a-zA-Z]+)+)(?: +--)? +(.+)$`)
	scpHeader = lazy.Regexp(`^([CD])[0-7]{4} (\d{1,18}) (.*)$`)
)

// scp follows the older protocol of `scp -O`. Only the sender's headers are seen, so all is claimed.
type scp struct {
	report func(Event)
	// isSink is true if the node receives.
	isSink bool
	// place is the command's own path, as its shell is given it.
	place   string
	folders []string
	line    []byte
	rest    int64 // of a file's contents, and the byte after them
}

// newSCP returns nil for any other command.
func newSCP(line string, report func(Event)) *scp {
	match := scpLine().FindStringSubmatch(line)
	if match == nil || !strings.ContainsAny(match[1], "tf") {
		return nil
	}
	return &scp{report: report, isSink: strings.Contains(match[1], "t"), place: match[2]}
}

func (s *scp) end() {}

func (s *scp) fromClient(data []byte) {
	if s.isSink {
		s.follow(data)
	}
}

func (s *scp) fromNode(data []byte) {
	if !s.isSink {
		s.follow(data)
	}
}

func (s *scp) follow(data []byte) {
	for len(data) > 0 {
		skipped := min(s.rest, int64(len(data)))
		data, s.rest = data[skipped:], s.rest-skipped
		part, after, isWhole := bytes.Cut(data, []byte("\n"))
		s.line, data = append(s.line, part[:min(len(part), maxPath-len(s.line))]...), after
		if isWhole {
			s.take(string(s.line))
			s.line = nil
		}
	}
}

func (s *scp) take(line string) {
	switch header := scpHeader().FindStringSubmatch(line); {
	case strings.HasPrefix(line, "E") && len(s.folders) > 0:
		s.folders = s.folders[:len(s.folders)-1]
	case header == nil:
	case header[1] == "D" && len(s.folders) < maxPath:
		s.folders = append(s.folders, header[3])
	case header[1] == "C":
		size, _ := strconv.ParseInt(header[2], 10, 64) // it has few digits
		s.rest = size + 1
		s.reportFile(path.Join(path.Join(s.folders...), header[3]))
	}
}

func (s *scp) reportFile(name string) {
	if s.isSink {
		s.report(Event{Action: "write", Path: s.place, Name: name[:min(len(name), maxPath)], Claimed: true})
	} else {
		s.report(Event{Action: "read", Path: path.Join(path.Dir(path.Clean(s.place)), name), Claimed: true})
	}
}
