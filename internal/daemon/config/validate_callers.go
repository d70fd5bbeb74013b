package config

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/ssmd/ssmd/internal/daemon/access"
	"github.com/ssmd/ssmd/internal/lazy"
	"github.com/ssmd/ssmd/internal/yamlfile"
)

var runAsForm = lazy.Regexp(`^([\w.@-]|\{name\})*$`)

func validateTokens(d *yamlfile.Decoder, at string, grant access.Grant, taken map[string]bool) {
	validateHash := func(at, hash string) {
		key := "token " + strings.ToLower(hash)
		if sum, err := hex.DecodeString(hash); err != nil || len(sum) != sha256.Size {
			d.Report(at, "expected the 64 hexadecimal digits of the token's SHA-256, not the token")
		} else if taken[key] {
			d.Report(at, "it is taken by another caller")
		}
		taken[key] = true
	}
	if grant.TokenSHA256 != "" {
		validateHash(at+".token_sha256", grant.TokenSHA256)
	}
	for i, token := range grant.Tokens {
		validateHash(fmt.Sprintf("%s.tokens[%d].sha256", at, i), token.SHA256)
		if _, err := token.End(); err != nil {
			d.Report(fmt.Sprintf("%s.tokens[%d].expires", at, i), "%v", err)
		}
	}
}

// validatePeople checks what a caller has to do with AWS.
func validatePeople(d *yamlfile.Decoder, at string, grant access.Grant, taken map[string]bool) {
	for i, pattern := range grant.AWS {
		if err := grant.CheckPattern(pattern); err != nil {
			d.Report(fmt.Sprintf("%s.aws[%d]", at, i), "%v", err)
		}
	}
	entry, _, hasSlash := strings.Cut(grant.Name, "/")
	if hasSlash && (len(grant.AWS) > 0 || taken["people "+entry]) {
		d.Report(at+".name", "the people of an entry with aws are called ENTRY/PERSON, so this name can have no /")
	}
	if grant.TrustSessionName && len(grant.AWS) == 0 {
		d.Report(at+".trust_session_name", "it needs aws")
	}
	if !runAsForm().MatchString(grant.RunAs) || grant.RunAs == "" && d.Has(at+".run_as") {
		d.Report(at+".run_as", `expected a user of the nodes, or "{name}" for the caller's own name`)
	}
}
