package transfer

import (
	"bufio"
	"context"
	"errors"
	"io"
	"path"
	"strings"

	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/internal/lazy"
	"github.com/ssmd/ssmd/internal/manifest"
	"github.com/ssmd/ssmd/internal/node"
)

// maxMatches bounds a pattern, each of whose matches is a transfer of its own.
const maxMatches = 10_000

// plainPattern means the same to find as it does here.
var plainPattern = lazy.Regexp(`^[^/?\[{\\\n]+/?$`)

// prunings returns the patterns that spare the node from entering a directory.
func prunings(excludes manifest.Excludes) string {
	var plain []string
	for _, pattern := range excludes {
		if plainPattern().MatchString(pattern) && !strings.Contains(pattern, "**") {
			plain = append(plain, pattern)
		}
	}
	return strings.Join(plain, "\n")
}

// readTree also reports whether it has all.
func readTree(packing string, stdout io.Reader, excludes manifest.Excludes) (_ []manifest.Entry, whole bool, _ error) {
	records, err := openRecords(packing, stdout)
	if err != nil {
		return nil, false, err
	}
	l, err := readListing(records, path.Clean)
	if err == nil && l.byName[manifest.Top] == nil {
		err = fault.FileError.New("the node's find and stat could not list it")
	}
	entries := make([]manifest.Entry, len(l.entries))
	for i, entry := range l.entries {
		entries[i] = entry.Entry
	}
	entries = excludes.Compile().Filter(entries)
	manifest.JoinLinks(entries)
	return entries, !l.failed, err
}

// Glob passes on the paths that match the job's, as entries with only a name.
func (j *Job) Glob(ctx context.Context, d Download) (_ Result, err error) {
	var matches []manifest.Entry
	_, err = j.run(ctx, step{script: node.GetGlob, talk: func(stdout pipes) error {
		in := bufio.NewReader(io.LimitReader(stdout, maxListing))
		for matches = nil; len(matches) <= maxMatches; {
			match, err := in.ReadString(0)
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			matches = append(matches, manifest.Entry{Name: strings.TrimSuffix(match, "\x00")})
		}
		return fault.FileError.New("it matches over 10,000 names").WithHint("get the directory, with -r and --exclude")
	}})
	if err != nil {
		return Result{}, err
	}
	if len(matches) == 0 {
		return Result{}, j.fail(fault.FileNotFound, "nothing matches").
			WithHint("a directory that this user cannot read has no matches; --user root reads through sudo")
	}
	return Result{}, d.OnEntries(matches)
}
