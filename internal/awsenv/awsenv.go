// Package awsenv knows which environment variables decide who ssmd is to AWS, and where its calls go.
package awsenv

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ssmd/ssmd/internal/lazy"
	"github.com/ssmd/ssmd/internal/system"
)

var (
	pathVariables = []string{
		"AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CREDENTIAL_FILE", "BOTO_CONFIG", "AWS_LOGIN_CACHE_DIRECTORY",
		"AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "AWS_CA_BUNDLE", "SSL_CERT_FILE",
	}
	otherVariables = []string{
		system.HomeVariable, "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_DIR",
		"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN", "AWS_ACCOUNT_ID",
		"AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ROLE_ARN", "AWS_ROLE_SESSION_NAME",
		"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "AWS_USE_FIPS_ENDPOINT", "AWS_USE_DUALSTACK_ENDPOINT", "AWS_MAX_ATTEMPTS",
		"AWS_REQUEST_CHECKSUM_CALCULATION", "AWS_RESPONSE_CHECKSUM_VALIDATION",
	}
	families = []string{"AWS_ENDPOINT_URL", "AWS_CONTAINER_", "AWS_EC2_METADATA_"}

	percentVariable = lazy.Regexp(`%\w+%`)
)

func steers(name string) bool {
	isOfFamily := slices.ContainsFunc(families, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	return isOfFamily || slices.Contains(pathVariables, name) || slices.Contains(otherVariables, strings.ToUpper(name))
}

// Steering returns those variables of env, sorted. Paths are made absolute, as a
// daemon has a working directory and an environment of its own.
func Steering(env []string) []string {
	values := map[string]string{}
	for _, pair := range env {
		name, value := system.Variable(pair)
		values[name] = value
	}
	var steering []string
	for name, value := range values {
		if slices.Contains(pathVariables, name) {
			value = Expand(value, func(name string) string { return system.Getenv(env, name) })
		}
		if steers(name) {
			steering = append(steering, name+"="+value)
		}
	}
	slices.Sort(steering)
	return steering
}

// Expand makes a path absolute. As in the AWS CLI, it may start with "~" and hold variables.
func Expand(path string, getenv func(string) string) string {
	if system.IsWindows {
		path = percentVariable().ReplaceAllStringFunc(filepath.ToSlash(path), func(word string) string {
			return cmp.Or(getenv(strings.Trim(word, "%")), word)
		})
	}
	path = os.Expand(path, func(name string) string {
		if value := getenv(name); value != "" {
			return value
		}
		return "$" + name
	})
	if rest, ok := strings.CutPrefix(path, "~/"); ok && getenv(system.HomeVariable) != "" {
		path = filepath.Join(getenv(system.HomeVariable), rest)
	}
	if absolute, err := filepath.Abs(path); err == nil && path != "" {
		return absolute
	}
	return path
}
