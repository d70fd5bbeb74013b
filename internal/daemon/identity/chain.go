package identity

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
)

// chain is how a profile gets its credentials: from a source, and then through roles.
type chain struct {
	cfg     aws.Config // which has no credentials
	profile string
	source  source
	// root is the profile that has the source, and roles are those that assume one, in that order.
	root  *config.SharedConfig
	roles []*config.SharedConfig
	// serial is the first MFA device that is named, and withSerial how many roles go up to the one that names it.
	serial     string
	withSerial int
	env        config.EnvConfig
}

// readChain fetches no credentials. It returns nil if they do not come from a profile.
func readChain(ctx context.Context, selector Selector, files translation) *chain {
	cfg, err := loadConfig(ctx, selector, files, nil, config.WithCredentialsProvider(aws.AnonymousCredentials{}))
	if err != nil {
		return nil
	}
	env, shared := configSources(cfg)
	if selector.Profile == "" && (env.Credentials.HasKeys() || env.WebIdentityTokenFilePath != "") {
		return nil
	}
	c := &chain{cfg: cfg, env: env, profile: showComments.Replace(shared.Profile), source: source{processes: files.processes}}
	for p := &shared; p != nil; p = p.Source {
		c.root = p
		if p.RoleARN != "" && p.WebIdentityTokenFile == "" {
			c.roles = slices.Insert(c.roles, 0, p)
		}
	}
	c.source.origin(c.root, env)
	c.serial = c.root.MFASerial
	for i, role := range c.roles {
		if role.MFASerial != "" && c.withSerial == 0 {
			c.serial, c.withSerial = role.MFASerial, i+1
		}
	}
	return c
}

// loanKey names the credentials that stand after so many of the roles. Chains that begin alike share it.
func (c *chain) loanKey(roles int) string {
	definition := append(slices.Clone(c.source.definition), c.serial)
	for _, role := range c.roles[:roles] {
		definition = append(definition, role.RoleARN, role.RoleSessionName, role.ExternalID)
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", definition)))
}

// signedBy returns STS's client. Every region has STS, so any will do where none is set.
func (c *chain) signedBy(credentials aws.CredentialsProvider) *sts.Client {
	return sts.NewFromConfig(c.cfg, func(o *sts.Options) { o.Credentials, o.Region = credentials, cmp.Or(o.Region, "us-east-1") })
}

// assume goes through roles. With a code, the last is given that.
func (c *chain) assume(credentials aws.CredentialsProvider, roles []*config.SharedConfig, code func() (string, error)) aws.CredentialsProvider {
	for i, role := range roles {
		provider := stscreds.NewAssumeRoleProvider(c.signedBy(credentials), role.RoleARN, func(o *stscreds.AssumeRoleOptions) {
			o.RoleSessionName = cmp.Or(role.RoleSessionName, roleSessionName())
			o.Duration = cmp.Or(aws.ToDuration(role.RoleDurationSeconds), time.Hour)
			if role.ExternalID != "" {
				o.ExternalID = &role.ExternalID
			}
			if code != nil && i == len(roles)-1 {
				o.SerialNumber, o.TokenProvider = &c.serial, code
			}
		})
		credentials = aws.NewCredentialsCache(provider, renewEarly)
	}
	return credentials
}
