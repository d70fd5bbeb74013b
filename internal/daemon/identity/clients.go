package identity

import (
	"cmp"
	"context"
	"crypto/x509"
	"net/http"
	"os"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"

	"github.com/ssmd/ssmd/internal/awsenv"
	"github.com/ssmd/ssmd/internal/lazy"
)

// clients has what an identity's AWS clients are made from. The SDK reads no file itself.
type clients struct {
	config   aws.Config // which has no credentials
	http     *awshttp.BuildableClient
	metadata *metadataClient
	// homeRegion is where roles are assumed, as the source's account may not have enabled the identity's.
	homeRegion string
}

func newClients(ctx context.Context, c *chain) (*clients, error) {
	env, err := config.NewEnvConfig()
	if err != nil {
		return nil, misconfigured("%v", err)
	}
	shared := c.sharedConfig()
	client, err := newHTTPClient(cmp.Or(env.CustomCABundle, c.profile.settings["ca_bundle"]))
	if err != nil {
		return nil, err
	}
	cfg := aws.Config{
		Region: c.region(), HTTPClient: client, Logger: logging.Nop{}, ConfigSources: []any{env, shared},
		RetryMaxAttempts:           cmp.Or(env.RetryMaxAttempts, shared.RetryMaxAttempts),
		RequestChecksumCalculation: cmp.Or(env.RequestChecksumCalculation, shared.RequestChecksumCalculation),
		ResponseChecksumValidation: cmp.Or(env.ResponseChecksumValidation, shared.ResponseChecksumValidation),
	}
	isIgnored := aws.ToBool(cmp.Or(env.IgnoreConfiguredEndpoints, shared.IgnoreConfiguredEndpoints))
	if endpoint := cmp.Or(env.BaseEndpoint, shared.BaseEndpoint); endpoint != "" && !isIgnored {
		cfg.BaseEndpoint = &endpoint
	}
	metadata := newMetadataClient(cfg)
	if cfg.Region == "" {
		cfg.Region = metadata.region(ctx)
	}
	home := cmp.Or(c.homeRegion, environmentRegion())
	if home == "" || partitionOf(home) != partitionOf(cfg.Region) || validateRegion(home) != nil {
		home = cfg.Region
	}
	return &clients{config: cfg, http: client, metadata: metadata, homeRegion: home}, validateRegion(cfg.Region)
}

var partitionPrefix = lazy.Regexp(`^(cn|eusc|us-gov|\w+-iso\w?)-`)

func partitionOf(region string) string { return partitionPrefix().FindString(region) }

// sharedConfig has the profile's settings that say where and how calls go.
func (c *chain) sharedConfig() config.SharedConfig {
	s := c.profile.settings
	isOn := func(key string) bool { return strings.EqualFold(s[key], "true") }
	shared := config.SharedConfig{
		BaseEndpoint: s["endpoint_url"], IgnoreConfiguredEndpoints: new(isOn("ignore_configured_endpoint_urls")),
		EC2IMDSEndpoint: s["ec2_metadata_service_endpoint"], EC2IMDSv1Disabled: new(isOn("ec2_metadata_v1_disabled")),
		RequestChecksumCalculation: aws.RequestChecksumCalculationWhenSupported,
		ResponseChecksumValidation: aws.ResponseChecksumValidationWhenSupported,
		Services:                   config.Services{ServiceValues: map[string]map[string]string{}},
	}
	shared.RetryMaxAttempts, _ = strconv.Atoi(s["max_attempts"])                          // zero is the default
	_ = shared.EC2IMDSEndpointMode.SetFromString(s["ec2_metadata_service_endpoint_mode"]) // likewise
	if isOn("use_fips_endpoint") {
		shared.UseFIPSEndpoint = aws.FIPSEndpointStateEnabled
	}
	if isOn("use_dualstack_endpoint") {
		shared.UseDualStackEndpoint = aws.DualStackEndpointStateEnabled
	}
	if strings.EqualFold(s["request_checksum_calculation"], "when_required") {
		shared.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
	}
	if strings.EqualFold(s["response_checksum_validation"], "when_required") {
		shared.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	}
	services := c.config.services[s["services"]]
	for name := range services {
		shared.Services.ServiceValues[name] = services.block(name)
	}
	return shared
}

func newHTTPClient(caBundle string) (*awshttp.BuildableClient, error) {
	var roots *x509.CertPool // the system's if nil
	if caBundle != "" {
		roots = x509.NewCertPool()
		pem, _ := os.ReadFile(awsenv.Expand(caBundle, os.Getenv))
		if !roots.AppendCertsFromPEM(pem) {
			return nil, misconfigured("the CA bundle %s cannot be read, or holds no certificate", caBundle)
		}
	}
	return awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.ResponseHeaderTimeout = answerTimeout // a renewal runs under no caller's deadline
		t.TLSClientConfig.RootCAs = roots
	}), nil
}

func (c *clients) in(region string) aws.Config {
	cfg := c.config.Copy()
	cfg.Region = region
	return cfg
}

// anyRegion serves where none is set, as every region has STS.
const anyRegion = "us-east-1"

// sts returns a client that signs with these credentials.
func (c *clients) sts(credentials aws.CredentialsProvider) *sts.Client {
	return sts.NewFromConfig(c.in(cmp.Or(c.homeRegion, anyRegion)), func(o *sts.Options) { o.Credentials = credentials })
}
