// Package identity turns a request's profile, region and role into AWS
// credentials, by the same chain as the AWS CLI.
package identity

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"
	"unicode"

	"go.uber.org/zap"
	"golang.org/x/sync/singleflight"

	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/session"
)

const (
	// Long enough to stop a flood of lookups, short enough for a login to count.
	rememberFailure = 5 * time.Second
	// A credential_process that names no expiry is asked again this often.
	processKeysLifetime = time.Minute
	lookupTimeout       = 70 * time.Second // a credential_process may take a minute
	answerTimeout       = 30 * time.Second
	maxCached           = 4096
)

// Selector is a request's choice. Every field may be empty.
type Selector struct {
	Profile, Region, RoleARN string
	// Dir is the caller's working directory.
	Dir string
}

var shapes = sync.OnceValues(func() (region, role *regexp.Regexp) {
	return regexp.MustCompile(`^[a-z][a-z0-9-]{0,62}$`), regexp.MustCompile(`^arn:[a-z-]+:iam::\d{12}:role/[!-~]{1,600}$`)
})

func (s Selector) validate() error {
	region, role := shapes()
	switch {
	case len(s.Profile) > 256 || strings.ContainsFunc(s.Profile, unicode.IsControl):
		return fault.Invalid(fmt.Sprintf("%.60q is not a profile's name", s.Profile))
	case s.Region != "" && !region.MatchString(s.Region):
		return fault.Invalid(fmt.Sprintf("%.60q is not a region, such as eu-west-1", s.Region))
	case s.RoleARN != "" && !role.MatchString(s.RoleARN):
		return fault.Invalid(fmt.Sprintf("%.80q is not a role's ARN, such as arn:aws:iam::123456789012:role/ops", s.RoleARN))
	}
	return nil
}

// Resolver caches identities until the AWS files change. It is safe for concurrent use.
type Resolver struct {
	log     *zap.Logger
	useDirs bool
	lookups singleflight.Group
	loans   loans

	mu    sync.Mutex
	cache map[Selector]cached
}

type cached struct {
	files    [sha256.Size]byte
	until    time.Time // zero for as long as the files stay the same
	identity *session.Identity
	err      error
}

// NewResolver looks nothing up. With useDirs it runs programs from callers'
// directories, which only a personal daemon may.
func NewResolver(log *zap.Logger, useDirs bool) *Resolver {
	return &Resolver{log: log, useDirs: useDirs, cache: map[Selector]cached{}}
}

// Resolve returns an identity whose credentials have been fetched, or a *fault.Error.
func (r *Resolver) Resolve(ctx context.Context, selector Selector) (*session.Identity, error) {
	if err := selector.validate(); err != nil {
		return nil, err
	}
	contents := readFiles()
	if !r.useDirs || !filepath.IsAbs(selector.Dir) || !contents.usesDirectory(selector.Dir) {
		selector.Dir = ""
	}
	files := contents.hash()
	if c, ok := r.current(selector, files); ok {
		return c.identity, c.err
	}
	// The lookup outlives this caller, for the others that share it.
	lookup := r.lookups.DoChan(fmt.Sprintf("%q %x", selector, files), func() (any, error) {
		c, ok := r.current(selector, files)
		if !ok {
			c = r.lookUp(selector, contents, c.err)
		}
		return c.identity, c.err
	})
	select {
	case result := <-lookup:
		return result.Val.(*session.Identity), result.Err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (r *Resolver) current(selector Selector, files [sha256.Size]byte) (cached, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c, ok := r.cache[selector]
	if ok && c.identity != nil && c.identity.Config().AWS.Credentials.(*guardedProvider).worthReloading() {
		return c, false
	}
	return c, ok && c.files == files && (c.until.IsZero() || time.Now().Before(c.until))
}

func (r *Resolver) lookUp(selector Selector, files awsFiles, lastErr error) cached {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	c := cached{files: files.hash()}
	var lifetime time.Duration
	c.identity, lifetime, c.err = r.load(ctx, selector, files.translate(selector.Dir))
	if c.err != nil {
		lifetime = rememberFailure
		if lastErr == nil {
			r.log.Warn("no AWS identity", zap.Error(c.err))
		}
	}
	if lifetime > 0 {
		c.until = time.Now().Add(lifetime)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.cache) >= maxCached {
		clear(r.cache)
	}
	r.cache[selector] = c
	return c
}
