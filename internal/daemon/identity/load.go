package identity

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"
	"go.uber.org/zap"

	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/session"
)

// renewEarly keeps a call from being signed with keys that expire on the way.
func renewEarly(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = 30 * time.Second }

// roleSessionName is the same in every daemon of a user, because AWS's
// recommended policy lets only the same name terminate a session.
func roleSessionName() string { return fmt.Sprint("ssmd-", os.Getuid()) }

// profileForSDK leaves the environment's profile to the SDK, where keys beat it, if the SDK can spell it.
func profileForSDK(selector Selector) string {
	inherited := cmp.Or(os.Getenv("AWS_PROFILE"), os.Getenv("AWS_DEFAULT_PROFILE"))
	if selector.Profile == "" && hideComments.Replace(inherited) != inherited && os.Getenv("AWS_ACCESS_KEY_ID")+os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") == "" {
		return hideComments.Replace(inherited)
	}
	return hideComments.Replace(selector.Profile)
}

func loadConfig(ctx context.Context, selector Selector, files translation, metadata *metadataClient, more ...func(*config.LoadOptions) error) (aws.Config, error) {
	settings, closeSettings, err := asFile(files.settings)
	if err != nil {
		return aws.Config{}, err
	}
	defer closeSettings()
	keys, closeKeys, err := asFile(files.keys)
	if err != nil {
		return aws.Config{}, err
	}
	defer closeKeys()
	return config.LoadDefaultConfig(ctx, append(more,
		config.WithSharedConfigFiles(settings), config.WithSharedCredentialsFiles(keys),
		config.WithSharedConfigProfile(profileForSDK(selector)),
		config.WithRegion(selector.Region),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
			t.ResponseHeaderTimeout = answerTimeout // a renewal runs under no caller's deadline
		})),
		config.WithLogger(logging.Nop{}),
		config.WithCredentialsCacheOptions(renewEarly),
		config.WithEC2RoleCredentialOptions(func(o *ec2rolecreds.Options) { o.Client = metadata }),
		config.WithAssumeRoleCredentialOptions(func(o *stscreds.AssumeRoleOptions) {
			o.RoleSessionName = cmp.Or(o.RoleSessionName, roleSessionName())
		}),
		config.WithWebIdentityRoleCredentialOptions(func(o *stscreds.WebIdentityRoleOptions) {
			o.RoleSessionName = cmp.Or(o.RoleSessionName, roleSessionName())
		}),
	)...)
}

// load builds an identity and fetches its credentials. A lifetime of zero is for ever.
func (r *Resolver) load(ctx context.Context, selector Selector, files translation) (*session.Identity, time.Duration, error) {
	metadata := &metadataClient{}
	borrowed, lifetime := r.borrowed(ctx, selector, files)
	cfg, err := loadConfig(ctx, selector, files, metadata, config.WithCredentialsProvider(borrowed))
	if err != nil {
		return nil, 0, explainLoad(selector, err)
	}
	metadata.configure(cfg)
	if cfg.Region == "" {
		region := metadata.region(ctx)
		selector.Region = region
		if region != "" {
			return r.load(ctx, selector, files) // the providers need it from the start
		}
	}

	src := describe(cfg, selector, files.processes)
	if selector.RoleARN != "" && cfg.Region != "" {
		assume := stscreds.NewAssumeRoleProvider(sts.NewFromConfig(cfg), selector.RoleARN, func(o *stscreds.AssumeRoleOptions) {
			o.RoleSessionName = roleSessionName()
		})
		cfg.Credentials = aws.NewCredentialsCache(assume, renewEarly)
	}
	guard := &guardedProvider{inner: cfg.Credentials, log: zap.NewNop(), explain: func(err error) error { return src.explain(err, metadata) }}
	guard.expiresEarly = src.isProcess && !src.needsRegion
	cfg.Credentials = guard
	keys, err := guard.Retrieve(ctx)
	if cfg.Region == "" && (err == nil || src.needsRegion) {
		return nil, 0, &fault.Error{Reason: fault.NoRegion, Cause: "no AWS region is set", Hint: "pass --region, or set AWS_REGION or the profile's region"}
	}
	if err != nil && ctx.Err() != nil {
		err = src.explain(err, metadata)
	}
	if err != nil {
		return nil, 0, err
	}
	guard.log = r.log

	if !keys.CanExpire && src.isProcess {
		src.definition = append(src.definition, keys.AccessKeyID)
		lifetime = processKeysLifetime
	}
	return session.NewIdentity(session.IdentityConfig{
		Key:     fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(src.definition, "\x00")))),
		Label:   src.label,
		Account: cmp.Or(src.account, keys.AccountID),
		Profile: selector.Profile, RoleARN: selector.RoleARN, AWS: cfg,
	}), lifetime, nil
}

// borrowed returns nil unless a loan covers the identity.
func (r *Resolver) borrowed(ctx context.Context, selector Selector, files translation) (aws.CredentialsProvider, time.Duration) {
	if !r.HoldsLoans() {
		return nil, 0
	}
	if c := readChain(ctx, selector, files); c != nil {
		return r.loans.cover(c)
	}
	return nil, 0
}

// guardedProvider remembers a failure briefly, and logs only the first of a series.
type guardedProvider struct {
	inner   aws.CredentialsProvider
	explain func(error) error
	log     *zap.Logger
	// expiresEarly marks a cache that dates keys back, so that good ones can look expired.
	expiresEarly bool

	mu       sync.Mutex
	err      error
	failedAt time.Time
}

// retrieveValid brings a failed renewal to light. The SDK's cache, which merges
// concurrent fetches, would serve the expired keys for minutes.
func (g *guardedProvider) retrieveValid(ctx context.Context) (aws.Credentials, error) {
	keys, err := g.inner.Retrieve(ctx)
	if cache, ok := g.inner.(*aws.CredentialsCache); ok && err == nil && keys.Expired() && !g.expiresEarly {
		cache.Invalidate()
		return cache.Retrieve(ctx)
	}
	return keys, err
}

// worthReloading reports an old failure, which a cache further down the chain may be holding on to.
func (g *guardedProvider) worthReloading() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.err != nil && time.Since(g.failedAt) >= rememberFailure
}

func (g *guardedProvider) Retrieve(ctx context.Context) (aws.Credentials, error) {
	g.mu.Lock()
	err, failedAt := g.err, g.failedAt
	g.mu.Unlock()
	if err != nil && time.Since(failedAt) < rememberFailure {
		return aws.Credentials{}, err
	}
	keys, err := g.retrieveValid(ctx)
	if ctx.Err() != nil { // this caller's own affair
		return keys, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if err != nil {
		err = g.explain(err)
		if g.err == nil {
			g.log.Warn("AWS credentials could not be renewed", zap.Error(err))
		}
	}
	g.err, g.failedAt = err, time.Now()
	return keys, err
}
