package identity

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/internal/lazy"
	"github.com/ssmd/ssmd/internal/system"
)

// Selector is a request's choice. Every field may be empty.
type Selector struct {
	Profile, Region, RoleARN string
	// SessionName is that of each role that no profile gives one. No caller chooses it.
	SessionName string
	// SourceIdentity and RunAs go with the last role. No caller chooses them either.
	SourceIdentity, RunAs string
	// Dir and Env are the caller's, for a credential_process.
	Dir string
	Env []string
}

var (
	regionShape = lazy.Regexp(`^[a-z][a-z0-9-]{0,62}$`)
	roleShape   = lazy.Regexp(`^arn:[a-z-]+:iam::\d{12}:role/[!-~]{1,600}$`)
)

func validateRegion(name string) error {
	if name != "" && !regionShape().MatchString(name) {
		return fault.Invalidf("%.60q is not a region, such as eu-west-1", name)
	}
	return nil
}

func (s Selector) validate() error {
	switch {
	case len(s.Profile) > 256 || strings.ContainsFunc(s.Profile, unicode.IsControl):
		return fault.Invalidf("%.60q is not a profile's name", s.Profile)
	case s.RoleARN != "" && !roleShape().MatchString(s.RoleARN):
		return fault.Invalidf("%.80q is not a role's ARN, such as arn:aws:iam::123456789012:role/ops", s.RoleARN)
	}
	return validateRegion(s.Region)
}

// WithoutCaller leaves a credential_process to the daemon's own directory and environment.
func (s Selector) WithoutCaller() Selector {
	s.Dir, s.Env = "", nil
	return s
}

func (s Selector) environment() []string {
	if s.Env == nil {
		return os.Environ()
	}
	return s.Env
}

func (s Selector) variable(name string) string { return system.Getenv(s.environment(), name) }

func (s Selector) inDir(path string) string {
	if filepath.IsAbs(path) || s.Dir == "" {
		return path
	}
	return filepath.Join(s.Dir, path)
}

// bookkeeping starts the variables that a shell, Ansible or ssmd changes by itself on the way to a command.
var bookkeeping = []string{
	"_=", "SHLVL=", "PWD=", "OLDPWD=", "COLUMNS=", "LINES=", "LC_CTYPE=", "AWS_PAGER=", "ANSIBLE_", "SSMD_NO_PROMPT=",
}

// surroundings is equal for callers whom a credential_process cannot tell apart.
func (s Selector) surroundings() string {
	env := slices.DeleteFunc(slices.Clone(s.Env), func(pair string) bool {
		return slices.ContainsFunc(bookkeeping, func(start string) bool { return strings.HasPrefix(pair, start) })
	})
	slices.Sort(env)
	return hashOf(append(env, s.Dir))
}

func hashOf(words []string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(words, "\x00"))))
}
