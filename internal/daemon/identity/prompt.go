package identity

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/ssmd/ssmd/internal/fault"
)

// Keys that never expire are lent for this long.
const longestLoan = time.Hour

// Person is someone at a terminal.
type Person struct {
	Terminal *os.File
	// AskCode asks for a code of an MFA device.
	AskCode func(serial string) (string, error)
}

// MayPrompt is false if no profile could need a person. It is quick.
func MayPrompt() bool {
	files := readFiles()
	text := strings.ToLower(files.settings + files.keys)
	return strings.Contains(text, "mfa_serial") || strings.Contains(text, "credential_process")
}

// Obtain gets what Borrow asks for. It runs in the person's own process, and not in the daemon.
func (p Person) Obtain(ctx context.Context, selector Selector) (Loan, error) {
	files := readFiles().translate(selector.Dir)
	c := readChain(ctx, selector, files)
	if c == nil {
		return Loan{}, fault.Invalid("the profile has changed meanwhile")
	}
	roles, keys, err := p.obtain(ctx, selector, files, c)
	if err != nil {
		c.source.label = fmt.Sprintf("profile %q", c.profile)
		c.source.hint = "check what you typed; an MFA code works only once"
		return Loan{}, c.source.explain(err, &metadataClient{})
	}
	if !keys.CanExpire {
		keys.Expires = time.Now().Add(longestLoan)
	}
	return Loan{Key: c.loanKey(roles), Credentials: keys}, nil
}

// obtain returns credentials, and after how many of the chain's roles they stand.
func (p Person) obtain(ctx context.Context, selector Selector, files translation, c *chain) (roles int, _ aws.Credentials, _ error) {
	keys, err := p.sourceKeys(ctx, selector, files, c)
	if err != nil || c.serial == "" {
		return 0, keys, err
	}
	source := credentials.StaticCredentialsProvider{Value: keys}
	code := func() (string, error) { return p.AskCode(c.serial) }
	switch {
	case keys.SessionToken == "": // one code then serves every role
		keys, err = c.sessionToken(ctx, source, code)
		return 0, keys, err
	case c.withSerial == 0: // whatever made them has used the device
		return 0, keys, nil
	}
	keys, err = c.assume(source, c.roles[:c.withSerial], code).Retrieve(ctx)
	return c.withSerial, keys, err
}

func (p Person) sourceKeys(ctx context.Context, selector Selector, files translation, c *chain) (aws.Credentials, error) {
	switch {
	case c.source.isProcess:
		return processcreds.NewProviderCommand(processcreds.NewCommandBuilderFunc(func(ctx context.Context) (*exec.Cmd, error) {
			process := exec.CommandContext(ctx, "sh", "-c", c.root.CredentialProcess)
			process.Stdin, process.Stderr = p.Terminal, p.Terminal
			return process, nil
		}), func(o *processcreds.Options) { o.Timeout = promptTimeout }).Retrieve(ctx)
	case c.root.Credentials.HasKeys():
		return c.root.Credentials, nil
	case c.root.CredentialSource == "Environment":
		return c.env.Credentials, nil
	case c.root.RoleARN != "" && c.root.WebIdentityTokenFile == "":
		return aws.Credentials{}, errors.New("an MFA device cannot be used with credential_source " + c.root.CredentialSource)
	}
	selector.Profile = showComments.Replace(c.root.Profile)
	metadata := &metadataClient{}
	cfg, err := loadConfig(ctx, selector, files, metadata, config.WithDefaultRegion(c.cfg.Region))
	if err != nil {
		return aws.Credentials{}, err
	}
	metadata.configure(cfg)
	return cfg.Credentials.Retrieve(ctx)
}

func (c *chain) sessionToken(ctx context.Context, source aws.CredentialsProvider, askCode func() (string, error)) (aws.Credentials, error) {
	code, err := askCode()
	if err != nil {
		return aws.Credentials{}, err
	}
	answer, err := c.signedBy(source).GetSessionToken(ctx, &sts.GetSessionTokenInput{SerialNumber: &c.serial, TokenCode: &code})
	if err != nil {
		return aws.Credentials{}, err
	}
	got := answer.Credentials
	if got == nil {
		return aws.Credentials{}, errors.New("STS has answered without credentials")
	}
	return aws.Credentials{
		AccessKeyID: aws.ToString(got.AccessKeyId), SecretAccessKey: aws.ToString(got.SecretAccessKey), SessionToken: aws.ToString(got.SessionToken),
		CanExpire: true, Expires: aws.ToTime(got.Expiration),
	}, nil
}
