package identity

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/smithy-go"

	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/phases"
)

// source is where an identity's credentials come from, found without a call.
type source struct {
	label      string
	definition []string // everything that decides who it is, and no secret
	account    string
	hint       string // for when it yields nothing
	processes  map[string]process

	isProcess, isMetadata, needsRegion bool
}

func configSources(cfg aws.Config) (env config.EnvConfig, shared config.SharedConfig) {
	for _, each := range cfg.ConfigSources {
		switch each := each.(type) {
		case config.EnvConfig:
			env = each
		case config.SharedConfig:
			shared = each
		}
	}
	return env, shared
}

// describe follows the SDK's order of precedence.
func describe(cfg aws.Config, selector Selector, processes map[string]process) source {
	env, shared := configSources(cfg)
	src := source{processes: processes}
	switch {
	case selector.Profile == "" && env.Credentials.HasKeys():
		src.keys(env.Credentials.AccessKeyID)
		src.label += " from the environment"
	case selector.Profile == "" && env.WebIdentityTokenFilePath != "":
		src.webIdentity(env.WebIdentityTokenFilePath)
		src.assume(env.RoleARN, env.RoleSessionName)
	default:
		src.profile(&shared, env)
		if shared.Profile != "" {
			src.label = fmt.Sprintf("profile %q (%s)", showComments.Replace(shared.Profile), src.label)
		}
	}
	src.assume(selector.RoleARN)
	return src
}

func (s *source) profile(p *config.SharedConfig, env config.EnvConfig) {
	if p.Source != nil {
		s.profile(p.Source, env)
	} else {
		s.origin(p, env)
	}
	s.assume(p.RoleARN, p.RoleSessionName, p.ExternalID)
}

// origin describes a profile's own credentials, before any role.
func (s *source) origin(p *config.SharedConfig, env config.EnvConfig) {
	switch {
	case p.Credentials.HasKeys():
		s.keys(p.Credentials.AccessKeyID)
	case p.CredentialSource == "Environment":
		s.keys(env.Credentials.AccessKeyID)
	case p.WebIdentityTokenFile != "":
		s.webIdentity(p.WebIdentityTokenFile)
	case p.SSOAccountID != "":
		s.label = "SSO role " + p.SSORoleName + " in account " + p.SSOAccountID
		s.account = p.SSOAccountID
		s.definition = []string{"sso", p.SSOSessionName, p.SSOStartURL, p.SSOAccountID, p.SSORoleName}
		s.hint = "run: aws sso login --profile " + shellWord(p.Profile)
	case p.LoginSession != "":
		s.label = "console login " + p.LoginSession
		s.definition = []string{"login", p.LoginSession}
		s.hint = "run: aws login --profile " + shellWord(p.Profile)
	case p.CredentialProcess != "":
		s.label, s.definition, s.isProcess = "credential_process", s.processes[p.CredentialProcess].definition(), true
		s.hint = "run the profile's credential_process by hand. As in the AWS CLI, no shell expands it; and it can ask only if ssmd is run on a terminal"
	case p.CredentialSource != "Ec2InstanceMetadata" && env.ContainerCredentialsEndpoint+env.ContainerCredentialsRelativePath != "":
		s.label = "the container's role"
		s.definition = []string{"container", env.ContainerCredentialsEndpoint, env.ContainerCredentialsRelativePath}
		s.hint = "check the task's or the pod's role"
	default:
		host, _ := os.Hostname() // a journal may lie in a home that several instances share
		s.label = "the instance's role"
		s.definition = []string{"instance", host}
		s.isMetadata = true
		s.hint = "set AWS_PROFILE or AWS_ACCESS_KEY_ID, pass --profile, or run `aws configure`"
	}
}

func (s *source) keys(id string) {
	s.label = "access key " + id[:min(4, len(id))] + "..." + id[max(0, len(id)-4):]
	s.definition = []string{"keys", id}
}

func (s *source) webIdentity(tokenFile string) {
	s.label = "web identity"
	s.definition = []string{"web", tokenFile}
	s.hint = "check the token file and the role's trust policy"
}

func (s *source) assume(role string, settings ...string) {
	if role == "" {
		return
	}
	s.label, s.needsRegion = "role "+role+" through "+s.label, true
	s.definition = append(append(s.definition, role), settings...)
	if parsed, err := arn.Parse(role); err == nil {
		s.account = parsed.AccountID
	}
}

// explain makes a failure to fetch credentials say what to do.
func (s *source) explain(err error, metadata *metadataClient) error {
	text := err.Error()
	e := &fault.Error{Reason: fault.NoCredentials, Hint: cmp.Or(s.hint, "check the credentials")}
	answer, answered := errors.AsType[smithy.APIError](err)
	switch {
	case answered && strings.Contains(text, "AssumeRole") && answer.ErrorCode() == "AccessDenied":
		e.Reason = fault.AccessDenied
		e.Hint = "allow sts:AssumeRole in the identity's IAM policy and in the role's trust policy"
		text = "sts:AssumeRole is denied; AWS says: " + answer.ErrorMessage()
	case s.isMetadata && strings.Contains(text, "EC2 IMDS"):
		why, hint := metadata.diagnose(err)
		e.Cause, e.Hint = "no AWS credentials were found, and "+why, cmp.Or(hint, e.Hint)
		return e
	case strings.Contains(text, "parse failed of process output"): // the SDK quotes the output, keys and all
		text = "its output is not the JSON that AWS defines"
	}
	text = strings.TrimPrefix(text, "failed to refresh cached credentials, ")
	e.Cause = fmt.Sprintf("%s yields no credentials: %s", s.label, phases.Printable(text))
	return e
}

func explainLoad(selector Selector, err error) error {
	profile := cmp.Or(selector.Profile, os.Getenv("AWS_PROFILE"), os.Getenv("AWS_DEFAULT_PROFILE"), "default")
	e := &fault.Error{
		Reason: fault.NoCredentials, Cause: "the AWS configuration cannot be used: " + phases.Printable(err.Error()),
		Hint: "check the AWS_ variables, and the files that `aws configure list` names",
	}
	if _, ok := errors.AsType[config.AssumeRoleTokenProviderNotSetError](err); ok {
		e.Cause = fmt.Sprintf("profile %q needs an MFA code, which the daemon cannot ask for", profile)
		e.Hint = `run ssmd on a terminal, or: eval "$(aws configure export-credentials --profile ` + shellWord(profile) + ` --format env)", then leave out --profile`
	}
	if missing, ok := errors.AsType[config.SharedConfigProfileNotExistError](err); ok {
		e.Cause = fmt.Sprintf("there is no AWS profile %q", showComments.Replace(missing.Profile))
		e.Hint = "`aws configure list-profiles` shows the names"
	}
	return e
}

// shellWord makes a name safe to paste.
func shellWord(name string) string {
	name = showComments.Replace(name)
	if strings.Trim(strings.ToLower(name), "abcdefghijklmnopqrstuvwxyz0123456789-_.@/") == "" {
		return name
	}
	return phases.Quote(name)
}
