package identity

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/ssmd/ssmd/internal/lazy"
	"github.com/ssmd/ssmd/internal/textfile"
)

var notInSessionName = lazy.Regexp(`[^\w+=,.@-]`)

// SessionName returns the name under which a daemon assumes roles. A policy lets only the
// same name end a session, so it is kept beside the journal, and is no other person's.
func SessionName(stateDir string) (string, error) {
	name, from := os.Getenv("AWS_ROLE_SESSION_NAME"), "AWS_ROLE_SESSION_NAME"
	if name == "" {
		from = filepath.Join(stateDir, "role_session_name")
		name = storedName(from)
	}
	if len(name) < 2 || len(name) > 64 || notInSessionName().MatchString(name) {
		return "", fmt.Errorf("%s must be 2 to 64 letters, digits and _+=,.@-", from)
	}
	return name, nil
}

// SessionNameOf spells a caller's name as STS takes it. Names that differ stay apart.
func SessionNameOf(caller string) string {
	name := strings.ReplaceAll(caller, "/", ",")
	if len(name) >= 2 && len(name) <= 64 && !notInSessionName().MatchString(name) && !strings.Contains(caller, ",") {
		return name
	}
	name = notInSessionName().ReplaceAllString(name, "-")
	return fmt.Sprintf("%s=%.12s", name[max(0, len(name)-51):], hashOf([]string{caller})) // the end has the person
}

// storedName returns the first that any of several daemons has made. On a full disk it is this daemon's alone.
func storedName(path string) string {
	user := notInSessionName().ReplaceAllString(cmp.Or(os.Getenv("USER"), os.Getenv("USERNAME")), "")
	name := strings.ReplaceAll(fmt.Sprintf("ssmd-%.40s-%s", user, strings.ToLower(rand.Text()[:8])), "--", "-")
	if _, err := os.Stat(path); err != nil {
		draft := path + "." + name
		if os.WriteFile(draft, []byte(name+"\n"), 0o600) == nil {
			_ = os.Link(draft, path)
		}
		_ = os.Remove(draft)
	}
	if stored, _ := textfile.Read(path); stored != "" {
		return strings.TrimSpace(stored)
	}
	return name
}
