package sandbox

import (
	"cmp"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"path"
	"time"
)

// WebIdentityToken is the only token that AssumeRoleWithWebIdentity accepts.
func (s *Sandbox) WebIdentityToken() string { return "web-" + s.keys.Secret }

func (s *Sandbox) serveSTS(w http.ResponseWriter, r *http.Request, body []byte) {
	form, _ := url.ParseQuery(string(body))
	action, result := form.Get("Action"), ""
	who, _, failure := s.authenticate(r, body, "sts")
	if action == "AssumeRoleWithWebIdentity" && form.Get("WebIdentityToken") == s.WebIdentityToken() {
		who, failure = &principal{name: "web"}, nil
	}
	failure = s.admit("sts", Call{Action: action, Subject: form.Get("RoleArn")}, who, failure, func() *apiError {
		switch action {
		case "GetCallerIdentity":
			result = fmt.Sprintf("<Arn>%s</Arn><UserId>%s</UserId><Account>%s</Account>", html.EscapeString(who.arn), html.EscapeString(who.userID), Account)
		case "AssumeRole", "AssumeRoleWithWebIdentity":
			keys := s.AssumeRole(path.Base(form.Get("RoleArn")), form.Get("RoleSessionName"))
			result = fmt.Sprintf("<Credentials><AccessKeyId>%s</AccessKeyId><SecretAccessKey>%s</SecretAccessKey>"+
				"<SessionToken>%s</SessionToken><Expiration>%s</Expiration></Credentials>",
				keys.ID, keys.Secret, keys.Token, keys.Expires.UTC().Format(time.RFC3339Nano))
		default:
			return &apiError{"InvalidAction", "The sandbox does not know this action."}
		}
		return nil
	})
	w.Header().Set("Content-Type", "text/xml")
	if failure != nil {
		// STS has names of its own for the common errors.
		code := cmp.Or(map[string]string{
			AccessDenied: "AccessDenied", "UnrecognizedClientException": "InvalidClientTokenId",
			"ExpiredTokenException": "ExpiredToken", "InvalidSignatureException": "SignatureDoesNotMatch",
		}[failure.code], failure.code)
		w.WriteHeader(failure.status())
		_, _ = fmt.Fprintf(w, "<ErrorResponse><Error><Code>%s</Code><Message>%s</Message></Error></ErrorResponse>", code, html.EscapeString(failure.message))
		return
	}
	_, _ = fmt.Fprintf(w, "<%[1]sResponse><%[1]sResult>%[2]s</%[1]sResult></%[1]sResponse>", action, result)
}
