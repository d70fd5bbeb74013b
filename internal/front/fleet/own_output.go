package fleet

import (
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/ssmd/ssmd/internal/lazy"
)

// A row of `ssmd targets` is known by its status between other columns, as grep may have taken the heading away.
var (
	ownHeading = lazy.Regexp(`^ID +(NAME +PLATFORM +AGENT|SERVICE +IMAGE) +STATUS\b`)
	ownRow     = lazy.Regexp(
		`^([^\s#]\S*)(  +\S.*){2}  (Online|ConnectionLost|Inactive|ExecOff|AgentNotRunning|NotRunning)(  |$)`)
)

// parseOwnLine reads a line of the table of `ssmd targets`.
func parseOwnLine(line string) (targets []string, ok bool) {
	if !strings.Contains(line, "  ") { // spares most lines the patterns
		return nil, false
	}
	if row := ownRow().FindStringSubmatch(line); row != nil {
		return row[1:2], true
	}
	return nil, ownHeading().MatchString(line)
}

// ownObject is what `ssmd targets --json` prints, or one node of that.
type ownObject struct {
	ID      string
	Targets *[]struct{ ID string }
	Errors  []json.RawMessage
}

// parseOwnJSON also takes the nodes one after another, or in a list, as jq leaves them.
func parseOwnJSON(text string) (targets []string, ok bool, _ error) {
	var objects []ownObject
	if json.Unmarshal([]byte(text), &objects) != nil {
		objects = nil
		for values := json.NewDecoder(strings.NewReader(text)); ; {
			var object ownObject
			if err := values.Decode(&object); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return nil, false, nil //nolint:nilerr // it is another program's
			}
			objects = append(objects, object)
		}
	}
	for _, object := range objects {
		switch {
		case len(object.Errors) > 0:
			return nil, true, errors.New("it is only a part of the fleet, as an account could not be listed")
		case object.Targets != nil:
			for _, node := range *object.Targets {
				targets = append(targets, node.ID)
			}
		case object.ID == "":
			return nil, false, nil
		default:
			targets = append(targets, object.ID)
		}
	}
	if slices.Contains(targets, "") {
		return nil, false, nil
	}
	return targets, true, nil
}
