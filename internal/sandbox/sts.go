package sandbox

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/arn"

	"github.com/ssmd/ssmd/internal/lazy"
)

// MFASerial is every user's device. It takes any six digits but 000000, each
// only once. A role whose name starts with "mfa" needs it.
const MFASerial = "arn:aws:iam::" + Account + ":mfa/sandbox"

var sessionNameForm = lazy.Regexp(`^[\w+=,.@-]{2,64}$`)

// WebIdentityToken is the only token that AssumeRoleWithWebIdentity accepts.
func (s *Sandbox) WebIdentityToken() string { return "web-" + s.keys.Secret }

func (s *Sandbox) serveSTS(w http.ResponseWriter, r *http.Request, body []byte) {
	form, _ := url.ParseQuery(cmp.Or(string(body), r.URL.RawQuery))
	action, result := form.Get("Action"), ""
	who, region, failure := s.authenticate(r, body, "sts")
	if action == "AssumeRoleWithWebIdentity" && form.Get("WebIdentityToken") == s.WebIdentityToken() {
		who, failure = &principal{name: "web", account: Account}, nil
	}
	call := Call{
		Action: action, Subject: form.Get("RoleArn"), Region: region,
		SessionName: form.Get("RoleSessionName"), ExternalID: form.Get("ExternalId"),
		SourceIdentity: form.Get("SourceIdentity"),
	}
	if key := form.Get("Tags.member.1.Key"); key != "" {
		call.Tag = key + "=" + form.Get("Tags.member.1.Value")
	}
	failure = s.admit("sts", call, who, failure, func() (failure *apiError) {
		switch action {
		case "GetCallerIdentity":
			result = fmt.Sprintf("<Arn>%s</Arn><UserId>%s</UserId><Account>%s</Account>", html.EscapeString(who.arn),
				html.EscapeString(who.userID), who.account)
		case "AssumeRole", "AssumeRoleWithWebIdentity":
			result, failure = s.assumeRole(who, form)
		case "GetSessionToken":
			result, failure = s.getSessionToken(who, form)
		default:
			failure = &apiError{"InvalidAction", "The sandbox does not know this action."}
		}
		return failure
	})
	w.Header().Set("Content-Type", "text/xml")
	if failure != nil {
		// STS has names of its own for the common errors.
		code := cmp.Or(map[string]string{
			AccessDenied: "AccessDenied", "UnrecognizedClientException": "InvalidClientTokenId",
			"ExpiredTokenException": "ExpiredToken", "InvalidSignatureException": "SignatureDoesNotMatch",
		}[failure.code], failure.code)
		w.WriteHeader(failure.status())
		_, _ = fmt.Fprintf(w, "<ErrorResponse><Error><Code>%s</Code><Message>%s</Message></Error></ErrorResponse>", code,
			html.EscapeString(failure.message))
		return
	}
	_, _ = fmt.Fprintf(w, "<%[1]sResponse><%[1]sResult>%[2]s</%[1]sResult></%[1]sResponse>", action, result)
}

func (s *Sandbox) assumeRole(who *principal, form url.Values) (string, *apiError) {
	hasMFA, failure := s.checkMFA(form)
	if failure != nil {
		return "", failure
	}
	if seconds, _ := strconv.Atoi(form.Get("DurationSeconds")); seconds > 3600 && who.keys.Token != "" {
		return "", &apiError{
			"ValidationError",
			"The requested DurationSeconds exceeds the 1 hour session limit for roles assumed by role chaining.",
		}
	}
	if !sessionNameForm().MatchString(form.Get("RoleSessionName")) {
		return "", &apiError{"ValidationError", "The value at 'roleSessionName' failed to satisfy its constraint."}
	}
	hasMFA = hasMFA || who.hasMFA
	role, _ := arn.Parse(form.Get("RoleArn")) // one that is malformed is in no account
	name := path.Base(role.Resource)
	exists := slices.Contains(s.members(), Member{ID: role.AccountID})
	if !exists || strings.HasPrefix(name, "mfa") && !hasMFA {
		return "", denied(who, "sts:AssumeRole", form.Get("RoleArn"))
	}
	session := roleSession(role.AccountID, name, form.Get("RoleSessionName"))
	session.hasMFA = hasMFA
	return credentialsXML(s.issueTemporary(session)), nil
}

func (s *Sandbox) getSessionToken(who *principal, form url.Values) (string, *apiError) {
	if who.keys.Token != "" {
		return "", &apiError{AccessDenied, "Cannot call GetSessionToken with session credentials"}
	}
	session := *who
	var failure *apiError
	session.hasMFA, failure = s.checkMFA(form)
	if failure != nil {
		return "", failure
	}
	return credentialsXML(s.issueTemporary(session)), nil
}

func (s *Sandbox) checkMFA(form url.Values) (passed bool, _ *apiError) {
	serial, code := form.Get("SerialNumber"), form.Get("TokenCode")
	if serial == "" {
		return false, nil
	}
	number, _ := strconv.Atoi(code)
	_, used := s.usedCodes.LoadOrStore(code, true)
	if serial != MFASerial || len(code) != 6 || number <= 0 || used {
		return false, &apiError{AccessDenied, "MultiFactorAuthentication failed with invalid MFA one time pass code."}
	}
	return true, nil
}

func roleSession(account, role, sessionName string) principal {
	return principal{
		name: role, account: account, userID: uniqueID("AROA", role) + ":" + sessionName,
		arn: "arn:aws:sts::" + account + ":assumed-role/" + role + "/" + sessionName,
	}
}

func (s *Sandbox) issueTemporary(who principal) Keys {
	who.keys = Keys{ID: "ASIA" + rand.Text()[:16], Token: rand.Text(), Expires: time.Now().Add(s.config.RoleLifetime)}
	return s.issue(who)
}

func credentialsXML(keys Keys) string {
	return fmt.Sprintf("<Credentials><AccessKeyId>%s</AccessKeyId><SecretAccessKey>%s</SecretAccessKey>"+
		"<SessionToken>%s</SessionToken><Expiration>%s</Expiration></Credentials>",
		keys.ID, keys.Secret, keys.Token, keys.Expires.UTC().Format(time.RFC3339Nano))
}
