package identity

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/ssmd/ssmd/internal/fault"
)

const (
	// A loan with less left is renewed, lest it end under the command that follows.
	loanMargin = 30 * time.Second
	// One person's unanswered prompt holds up the others' for no longer.
	promptTimeout = 2 * time.Minute
)

// Loan is credentials that a person has got for the daemon, which keeps them only in memory.
type Loan struct {
	// Key says what they stand for.
	Key         string
	Credentials aws.Credentials
}

type loans struct {
	held  sync.Map // of aws.Credentials, by key
	turns sync.Map // of chan struct{}, by key
}

func (l *loans) get(key string) (keys aws.Credentials, valid bool) {
	held, _ := l.held.Load(key)
	keys, _ = held.(aws.Credentials)
	return keys, time.Now().Before(keys.Expires)
}

// cover returns the provider that a loan gives a chain, and how long that loan lasts. It returns nil if there is none.
func (l *loans) cover(c *chain) (aws.CredentialsProvider, time.Duration) {
	for _, roles := range []int{0, c.withSerial} {
		key := c.loanKey(roles)
		if keys, valid := l.get(key); valid {
			return c.assume(l.provider(key, c.profile), c.roles[roles:], nil), time.Until(keys.Expires)
		}
	}
	return nil, 0
}

// provider also serves later loans, so that an old session can still be terminated.
func (l *loans) provider(key, profile string) aws.CredentialsProvider {
	return aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
		keys, valid := l.get(key)
		if !valid {
			return keys, fmt.Errorf("what was typed for it has expired; run `ssmd doctor --profile %s` on a terminal", shellWord(profile))
		}
		return keys, nil
	})
}

// HoldsLoans reports whether any is still valid, and forgets the others.
func (r *Resolver) HoldsLoans() (holds bool) {
	for key, held := range r.loans.held.Range {
		if time.Now().Before(held.(aws.Credentials).Expires) {
			holds = true
		} else {
			r.loans.held.CompareAndDelete(key, held)
		}
	}
	return holds
}

// Borrow calls ask if an identity needs credentials that only a person can get.
// Of many callers that need the same, one is asked.
func (r *Resolver) Borrow(ctx context.Context, selector Selector, ask func(context.Context) (Loan, error)) error {
	if err := selector.validate(); err != nil {
		return err
	}
	selector.RoleARN = ""
	c := readChain(ctx, selector, readFiles().translate(selector.Dir))
	if c == nil || !r.wantsLoan(ctx, selector, c) {
		return nil
	}
	turn, _ := r.loans.turns.LoadOrStore(c.loanKey(0), make(chan struct{}, 1))
	select {
	case turn.(chan struct{}) <- struct{}{}:
		defer func() { <-turn.(chan struct{}) }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if _, left := r.loans.cover(c); left > loanMargin {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, promptTimeout, &fault.Error{Reason: fault.NoCredentials, Cause: "the prompt was not answered in time"})
	defer cancel()
	loan, err := ask(ctx)
	if err != nil {
		return err
	}
	return r.accept(c, loan)
}

// wantsLoan lets a credential_process show that it needs a terminal, by failing without one.
func (r *Resolver) wantsLoan(ctx context.Context, selector Selector, c *chain) bool {
	if provider, left := r.loans.cover(c); provider != nil || c.serial != "" {
		return left <= loanMargin
	}
	if !c.source.isProcess {
		return false
	}
	id, err := r.Resolve(ctx, selector)
	if err == nil {
		_, err = id.Config().AWS.Credentials.Retrieve(ctx)
	}
	return fault.Is(err, fault.NoCredentials)
}

func (r *Resolver) accept(c *chain, loan Loan) error {
	switch {
	case loan.Key != c.loanKey(0) && loan.Key != c.loanKey(c.withSerial):
		return fault.Invalid("the credentials are not those of this profile; has its file changed?")
	case !loan.Credentials.HasKeys() || !time.Now().Before(loan.Credentials.Expires):
		return fault.Invalid("the credentials are incomplete, or have expired")
	}
	loan.Credentials.CanExpire = true
	r.loans.held.Store(loan.Key, loan.Credentials)
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.cache)
	return nil
}
