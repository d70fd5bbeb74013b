package sandbox

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/ssmd/ssmd/internal/lazy"
)

// Keys are AWS credentials that only this sandbox accepts.
type Keys struct {
	ID, Secret, Token string
	Expires           time.Time
}

type principal struct {
	name    string // a user's or a role's
	account string
	hasMFA  bool
	arn     string
	// userID is IAM's aws:userid, which is no part of a session's id.
	userID string
	keys   Keys
}

func (s *Sandbox) NewUser(name string) Keys { return s.NewUserIn(Account, name) }

// NewUserIn does so in another account.
func (s *Sandbox) NewUserIn(account, name string) Keys {
	return s.issue(principal{
		name: name, account: account, arn: "arn:aws:iam::" + account + ":user/" + name,
		userID: uniqueID("AIDA", name), keys: Keys{ID: "AKIA" + rand.Text()[:16]},
	})
}

// AssumeRole issues temporary keys.
func (s *Sandbox) AssumeRole(role, sessionName string) Keys {
	return s.issueTemporary(roleSession(Account, role, sessionName))
}

func uniqueID(prefix, name string) string {
	return fmt.Sprintf("%s%.8X", prefix, sha256.Sum256([]byte(name)))
}

func (s *Sandbox) issue(who principal) Keys {
	who.keys.Secret = rand.Text()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.principals[who.keys.ID] = &who
	return who.keys
}

var authorization = lazy.Regexp(
	`^AWS4-HMAC-SHA256 Credential=(\w+)/(\d+/([^/]+)/([^/]+)/aws4_request), *SignedHeaders=([^,]+), *Signature=(\w+)$`)

// authenticate checks a request's SigV4 signature without the SDK's help, and
// returns who made it and for which region.
func (s *Sandbox) authenticate(r *http.Request, body []byte, service string) (*principal, string, *apiError) {
	header, query := r.Header, r.URL.Query()
	if query.Has("X-Amz-Signature") {
		header = presignedHeaders(query)
		query.Del("X-Amz-Signature")
		if date, _ := time.Parse("20060102T150405Z", header.Get("X-Amz-Date")); time.Since(date) > 15*time.Minute {
			return nil, "", &apiError{"InvalidSignatureException", "Signature expired."}
		}
	}
	match := authorization().FindStringSubmatch(header.Get("Authorization"))
	if match == nil {
		return nil, "", &apiError{"MissingAuthenticationTokenException", "Missing Authentication Token"}
	}
	keyID := match[1]
	scope := match[2]
	region := match[3]
	signedFor := match[4]
	signedHeaders := match[5]
	signature := match[6]
	s.mu.Lock()
	who := s.principals[keyID]
	s.mu.Unlock()
	enabledIn, isOptIn := s.config.OptIn[region]
	switch {
	case who == nil || who.keys.Token != header.Get("X-Amz-Security-Token"),
		isOptIn && !slices.Contains(enabledIn, who.account):
		return nil, "", &apiError{"UnrecognizedClientException", "The security token included in the request is invalid."}
	case !who.keys.Expires.IsZero() && time.Now().After(who.keys.Expires):
		return nil, "", &apiError{"ExpiredTokenException", "The security token included in the request is expired"}
	}

	path := strings.ReplaceAll(url.QueryEscape(r.URL.EscapedPath()), "%2F", "/") // it is signed encoded once more
	var canonical strings.Builder
	fmt.Fprintf(&canonical, "%s\n%s\n%s\n", r.Method, path, strings.ReplaceAll(query.Encode(), "+", "%20"))
	for name := range strings.SplitSeq(signedHeaders, ";") {
		value := strings.Join(r.Header.Values(name), ",")
		if name == "host" {
			value = r.Host
		}
		fmt.Fprintf(&canonical, "%s:%s\n", name, strings.Join(strings.Fields(value), " "))
	}
	fmt.Fprintf(&canonical, "\n%s\n%x", signedHeaders, sha256.Sum256(body))
	toSign := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", header.Get("X-Amz-Date"), scope,
		sha256.Sum256([]byte(canonical.String())))

	key := []byte("AWS4" + who.keys.Secret)
	for _, part := range append(strings.Split(scope, "/"), toSign) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(part))
		key = mac.Sum(nil)
	}
	if signedFor != service || !hmac.Equal([]byte(hex.EncodeToString(key)), []byte(signature)) {
		return nil, "", &apiError{
			"InvalidSignatureException",
			"The request signature we calculated does not match the signature you provided.",
		}
	}
	return who, region, nil
}

// presignedHeaders are what a request would have, if its signature were not in its URL.
func presignedHeaders(query url.Values) http.Header {
	signature := fmt.Sprintf("%s Credential=%s, SignedHeaders=%s, Signature=%s", query.Get("X-Amz-Algorithm"),
		query.Get("X-Amz-Credential"), query.Get("X-Amz-SignedHeaders"), query.Get("X-Amz-Signature"))
	return http.Header{
		"Authorization": {signature}, "X-Amz-Date": query["X-Amz-Date"], "X-Amz-Security-Token": query["X-Amz-Security-Token"],
	}
}
