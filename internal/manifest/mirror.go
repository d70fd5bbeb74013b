package manifest

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/internal/lazy"
)

const (
	// TemporaryPrefix starts the names of what a copy is still working on.
	TemporaryPrefix = ".ssmd."
	// ReplacedPrefix starts the name of what has made way for an entry of another kind, and is to be removed.
	ReplacedPrefix = ".ssmd-replaced."
)

// Mirror works out what a destination has beyond its source.
type Mirror struct {
	Source []Entry
	// Present is all that the destination has.
	Present  []Entry
	Excludes Matcher
	// Mounts are the names in Present that are mount points.
	Mounts map[string]bool
	// Only, if not nil, has the removals that were found before the copy. What has come since is not the mirror's to remove.
	Only map[string]bool
}

func NamesOfRemovals(entries []Entry) map[string]bool {
	names := map[string]bool{}
	for _, entry := range entries {
		if entry.Change == Removed {
			names[entry.Name] = true
		}
	}
	return names
}

// A copy's id follows each prefix, so that a user's .ssmd.yaml is a file like any other.
var (
	temporaryName = lazy.Regexp(`(^|/)\.ssmd\.([0-9a-f]+\.)*[0-9a-z]{16}(\.[^/]*)?$`)
	replacedName  = lazy.Regexp(`(^|/)\.ssmd-replaced\.([0-9a-f]+\.)*[0-9a-z]{16}\b`)
)

// IsReplaced reports whether a name has made way, or lies in one that has. No pattern keeps it, as none kept its old name.
func IsReplaced(name string) bool {
	return strings.Contains(name, ReplacedPrefix) && replacedName().MatchString(name)
}

// IsWhole reports whether all of a source could be read.
func IsWhole(source []Entry) bool {
	return !slices.ContainsFunc(source, func(entry Entry) bool { return entry.LeftOut != "" })
}

// CheckSource refuses to empty a destination, as a source that is not mounted would.
func CheckSource(source []Entry) error {
	if len(source) > 1 {
		return nil
	}
	return fault.Invalid("the source is empty, so --delete would remove everything; nothing was changed")
}

// Removals come before their directories. A directory stays if something in it must.
func (m Mirror) Removals() (removals []Entry, _ error) {
	source := make(map[string]Entry, len(m.Source))
	for _, entry := range m.Source {
		source[entry.Name] = entry
	}
	present := slices.Clone(m.Present)
	slices.SortFunc(present, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	protected, holds := m.protected(present), map[string]bool{}
	for _, old := range slices.Backward(present) {
		entry, isWanted := source[old.Name]
		isNewcomer := m.Only != nil && !isWanted && !m.Only[old.Name] && !IsReplaced(old.Name)
		stays := protected[old.Name] || holds[old.Name] || isNewcomer
		switch {
		case isWanted && entry.IsInTheWay(old) && stays:
			return nil, fault.FileError.Errorf("%.200q cannot be replaced, as it holds a mount point, what is excluded, or a copy's temporary", old.Name)
		case stays:
			holds[path.Dir(old.Name)] = true
		case old.Kind == Directory && old.LeftOut != "":
			return nil, fault.FileError.Errorf("--delete cannot look into %.200q: %s", old.Name, old.LeftOut)
		case !isWanted:
			old.Change, old.LeftOut = Removed, ""
			removals = append(removals, old)
		}
	}
	return removals, nil
}

// protected returns the names that must not be touched, and all beneath them.
func (m Mirror) protected(sorted []Entry) map[string]bool {
	names := map[string]bool{}
	for _, old := range sorted {
		isExcluded := !IsReplaced(old.Name) && m.Excludes.Match(old.Name, old.Kind == Directory)
		isInUse := strings.Contains(old.Name, TemporaryPrefix) && temporaryName().MatchString(old.Name)
		if old.Name != Top && (isExcluded || isInUse || m.Mounts[old.Name] || names[path.Dir(old.Name)]) {
			names[old.Name] = true
		}
	}
	return names
}

var octalEscape = lazy.Regexp(`\\[0-7]{3}`)

// MountInside takes a mount point as /proc/self/mounts spells it, and returns its name in a tree.
func MountInside(root, point string) (name string, isInside bool) {
	point = octalEscape().ReplaceAllStringFunc(point, func(escape string) string {
		code, _ := strconv.ParseUint(escape[1:], 8, 8)
		return string([]byte{byte(code)})
	})
	return strings.CutPrefix(point, root+"/")
}
