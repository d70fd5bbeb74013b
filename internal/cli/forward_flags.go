package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	ssmdv1 "github.com/ssmd/ssmd/proto/ssmd/v1"
)

// specFlag keeps -L, -R and -D in the order in which they were typed.
type specFlag struct {
	letter  rune
	options *tunnelOptions
}

func (specFlag) Type() string            { return "spec" }
func (specFlag) String() string          { return "" }
func (s specFlag) Set(text string) error { return s.options.add(s.letter, text) }

type viaFlag ssmdv1.Via

func (v *viaFlag) Type() string   { return "route" }
func (v *viaFlag) String() string { return viaName(ssmdv1.Via(*v)) }

func (v *viaFlag) Set(text string) error {
	via, ok := map[string]ssmdv1.Via{"port": ssmdv1.Via_VIA_PORT, "runner": ssmdv1.Via_VIA_RUNNER}[text]
	if !ok {
		return errors.New("expected port or runner")
	}
	*v = viaFlag(via)
	return nil
}

func viaName(via ssmdv1.Via) string {
	return map[ssmdv1.Via]string{ssmdv1.Via_VIA_PORT: "port", ssmdv1.Via_VIA_RUNNER: "runner"}[via]
}

// parametersFlag takes the two forms of the AWS CLI's --parameters.
type parametersFlag map[string][]string

func (p *parametersFlag) Type() string   { return "list" }
func (p *parametersFlag) String() string { return "" }

func (p *parametersFlag) Set(text string) error {
	if *p == nil {
		*p = parametersFlag{}
	}
	text = strings.TrimSpace(text)
	if strings.HasPrefix(text, "{") {
		if err := json.Unmarshal([]byte(text), (*map[string][]string)(p)); err != nil {
			return fmt.Errorf(`expected JSON such as {"name": ["value"]}: %w`, err)
		}
		return nil
	}
	name := ""
	for item := range strings.SplitSeq(text, ",") {
		before, value, isPair := strings.Cut(item, "=")
		if isPair {
			name = strings.TrimSpace(before)
		} else {
			value = item // a further value of the same name
		}
		if name == "" || strings.Count(value, `"`)%2 == 1 {
			return errors.New("expected NAME=VALUE,...; a value with a comma needs JSON")
		}
		(*p)[name] = append((*p)[name], strings.Trim(strings.TrimSpace(value), `"`))
	}
	return nil
}
