package localfs

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/ssmd/ssmd/internal/lazy"
	"github.com/ssmd/ssmd/internal/manifest"
	"github.com/ssmd/ssmd/internal/system"
)

// notOnWindows matches what Windows forbids, changes, or takes for a device or for another file's short name.
var notOnWindows = lazy.Regexp(`(?i)[\x00-\x1f<>:"\\|?*]|[. ]$` +
	`|^(con|prn|aux|nul|com[0-9¹²³]|lpt[0-9¹²³]|conin\$|conout\$) *(\.|$)` +
	`|^[^.]{1,6}~\d{1,6}(\.[^.]{1,3})?$`)

var errUnfit = errors.New("Windows allows no such name") //nolint:staticcheck // it is a name

func isUnfit(name string) bool {
	return system.IsWindows && (notOnWindows().MatchString(name) || !utf8.ValidString(name))
}

// CheckName returns why a node's name cannot be made in a folder, or would be taken for another one there.
func CheckName(folder, name string) error {
	if name == manifest.Top {
		return nil
	}
	return listings{}.check(folder, name)
}

// listings has the exact names in each folder that has been looked at.
type listings map[string]map[string]bool

func (l listings) check(folder, name string) error {
	if isUnfit(name) {
		return errUnfit
	}
	if _, known := l[folder]; !known {
		l[folder] = namesIn(folder)
	}
	if l[folder] == nil || l[folder][name] {
		return nil
	}
	if _, err := os.Lstat(filepath.Join(folder, name)); err != nil {
		return nil //nolint:nilerr // nothing is in its way
	}
	if l[folder] = namesIn(folder); l[folder][name] { // it has just been made
		return nil
	}
	return errors.New("this file system takes it for a name that is there, and that is spelled otherwise")
}

// namesIn returns nil for a folder that cannot be read.
func namesIn(folder string) map[string]bool {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil
	}
	names := make(map[string]bool, len(entries))
	for _, entry := range entries {
		names[entry.Name()] = true
	}
	return names
}

// leaveOutUnfit marks the entries that this machine cannot hold under their own names.
func (t *Tree) leaveOutUnfit() {
	present, leftOut := listings{}, map[string]bool{}
	twins := twinFinder{folder: t.Root, first: map[string]string{}}
	for i := range t.Entries {
		entry := &t.Entries[i]
		parent := path.Dir(entry.Name)
		var err error
		switch {
		case entry.Name == manifest.Top || entry.LeftOut != "":
			continue
		case leftOut[parent]:
			err = errors.New("its folder is left out")
		case system.IsWindows && entry.Kind == manifest.Symlink:
			err = errors.New("on Windows, ssmd makes no symlink")
		default:
			if err = present.check(filepath.Join(t.Root, parent), path.Base(entry.Name)); err == nil {
				err = twins.check(entry.Name)
			}
		}
		if err != nil {
			entry.LeftOut, leftOut[entry.Name] = err.Error(), true
		}
	}
}

// twinFinder finds names that are one to the file system of a folder.
type twinFinder struct {
	folder string
	first  map[string]string // by the folded name
	// These are tried out at the first pair of names.
	isProbed, foldsCase, foldsForm bool
}

func (f *twinFinder) check(name string) error {
	key := strings.ToLower(name)
	if !isASCII(name) {
		key = norm.NFD.String(cases.Fold().String(strings.ToUpper(name)))
	}
	twin, hasTwin := f.first[key]
	if !hasTwin {
		f.first[key] = name
		return nil
	}
	if !f.isProbed {
		f.probe()
	}
	differsInFormOnly := norm.NFD.String(name) == norm.NFD.String(twin)
	if f.foldsCase && !differsInFormOnly || f.foldsForm {
		return fmt.Errorf("this file system takes it for %q", twin)
	}
	return nil
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
}

func (f *twinFinder) probe() {
	f.isProbed, f.foldsCase, f.foldsForm = true, runtime.GOOS != "linux", runtime.GOOS == "darwin"
	folder := f.folder
	if info, err := os.Lstat(folder); err != nil || !info.IsDir() {
		folder = Folder(folder)
	}
	start := temporaryName(folder)
	if os.WriteFile(start+"a\u00e9", nil, 0o600) != nil {
		return
	}
	defer os.Remove(start + "a\u00e9")
	_, otherCase := os.Lstat(start + "A\u00e9")
	_, otherForm := os.Lstat(start + "ae\u0301")
	f.foldsCase, f.foldsForm = otherCase == nil, otherForm == nil
}
