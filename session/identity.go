package session

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/sts"
)

// IdentityConfig describes who makes a session's AWS calls, and where.
type IdentityConfig struct {
	// Key is equal only for requests that may share sessions. It holds no secret.
	Key string
	// Label names the identity to people.
	Label string
	// Account, if known, gives the identity API quotas of its own.
	Account string
	// Profile and RoleARN say how to find the identity again after a restart.
	Profile, RoleARN string
	AWS              aws.Config
}

// Identity holds the clients that sign as one identity in one region.
type Identity struct {
	config IdentityConfig
	ssm    func() *ssm.Client
	kms    func() *kms.Client
	arn    atomic.Pointer[string]

	toldOfDenial atomic.Bool // of TerminateSession
}

// NewIdentity makes no call.
func NewIdentity(config IdentityConfig) *Identity {
	return &Identity{
		config: config,
		// The pool retries by itself, as each attempt must wait for quota.
		ssm: sync.OnceValue(func() *ssm.Client {
			return ssm.NewFromConfig(config.AWS, func(o *ssm.Options) { o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0 })
		}),
		kms: sync.OnceValue(func() *kms.Client { return kms.NewFromConfig(config.AWS) }),
	}
}

// Config returns what the identity was made from.
func (id *Identity) Config() IdentityConfig { return id.config }

// CallerARN asks STS who the identity is, which needs no permission, and remembers the answer.
func (id *Identity) CallerARN(ctx context.Context) (string, error) {
	if arn := id.arn.Load(); arn != nil {
		return *arn, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callerARNTimeout)
	defer cancel()
	client := sts.NewFromConfig(id.config.AWS, func(o *sts.Options) { o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0 })
	out, err := client.GetCallerIdentity(ctx, nil)
	if err != nil {
		return "", id.Explain("sts:GetCallerIdentity", "*", err)
	}
	id.arn.Store(new(aws.ToString(out.Arn)))
	return aws.ToString(out.Arn), nil
}

// place is a region as one endpoint serves it.
type place struct{ region, endpoint string }

func (id *Identity) place() place { return place{id.config.AWS.Region, id.Endpoint()} }

// Endpoint returns the URL that replaces SSM's usual one, if any.
func (id *Identity) Endpoint() string { return aws.ToString(id.ssm().Options().BaseEndpoint) }
