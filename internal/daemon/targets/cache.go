package targets

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/ssmd/ssmd/session"
)

// cache holds what AWS has told each identity, and forgets it in time. The zero value works.
type cache[T any] struct {
	lookups singleflight.Group
	values  sync.Map // of *T
}

func cacheKey(id *session.Identity, subject string) string {
	return fmt.Sprintf("%s %s %s %q", id.Config().Key, id.Config().AWS.Region, id.Endpoint(), subject)
}

func (c *cache[T]) load(id *session.Identity, subject string) (value T, ok bool) {
	held, ok := c.values.Load(cacheKey(id, subject))
	if !ok {
		return value, false
	}
	return *held.(*T), true
}

func (c *cache[T]) store(id *session.Identity, subject string, value T, lifetime time.Duration) {
	key := cacheKey(id, subject)
	c.values.Store(key, &value)
	time.AfterFunc(lifetime, func() { c.values.CompareAndDelete(key, &value) })
}

// get keeps no failure.
func (c *cache[T]) get(ctx context.Context, id *session.Identity, subject string, lifetime time.Duration, ask func(context.Context) (T, error)) (T, error) {
	if value, ok := c.load(id, subject); ok {
		return value, nil
	}
	return c.share(ctx, id, subject, func(ctx context.Context) (T, error) {
		value, err := ask(ctx)
		if err == nil {
			c.store(id, subject, value, lifetime)
		}
		return value, err
	})
}

// share asks once for all who want the same at once, and outlives any one of them.
func (c *cache[T]) share(ctx context.Context, id *session.Identity, subject string, ask func(context.Context) (T, error)) (value T, err error) {
	lookup := c.lookups.DoChan(cacheKey(id, subject), func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), listTimeout)
		defer cancel()
		return ask(ctx)
	})
	select {
	case result := <-lookup:
		return result.Val.(T), result.Err
	case <-ctx.Done():
		return value, ctx.Err()
	}
}
