// Package awsenv knows which environment variables steer the AWS SDK.
package awsenv

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var (
	pathVariables = []string{
		"AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CA_BUNDLE", "AWS_WEB_IDENTITY_TOKEN_FILE",
		"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "SSL_CERT_FILE",
	}
	otherVariables = []string{"HOME", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"}
)

// Steering returns the variables of env that decide who the SDK is and where it
// goes, sorted, with paths made absolute: the SDK does not expand "~", and a
// daemon has a working directory of its own.
func Steering(env []string) []string {
	values := map[string]string{}
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		if strings.HasPrefix(name, "AWS_") || slices.Contains(otherVariables, strings.ToUpper(name)) {
			values[name] = value
		}
	}
	var steering []string
	for name, value := range values {
		if value != "" && slices.Contains(pathVariables, name) {
			value = absolute(value, values["HOME"])
		}
		steering = append(steering, name+"="+value)
	}
	slices.Sort(steering)
	return steering
}

// Settle makes the SDK read this process's environment as the AWS CLI would.
func Settle() error {
	settled := Steering(os.Environ())
	// The SDK builds the clients that fetch credentials before it reads the common endpoint.
	for _, service := range []string{"STS", "SSO", "SSO_OIDC", "SIGNIN"} {
		if name, common := "AWS_ENDPOINT_URL_"+service, os.Getenv("AWS_ENDPOINT_URL"); common != "" && os.Getenv(name) == "" {
			settled = append(settled, name+"="+common)
		}
	}
	for _, pair := range settled {
		name, value, _ := strings.Cut(pair, "=")
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	return nil
}

func absolute(path, home string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok && home != "" {
		path = filepath.Join(home, rest)
	}
	if resolved, err := filepath.Abs(path); err == nil {
		return resolved
	}
	return path
}
