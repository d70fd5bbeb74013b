package transfer

import (
	"context"
	"iter"

	"golang.org/x/sync/errgroup"
)

// piece fetches one part of a download, and returns what passes that on.
type piece func(context.Context) (deliver func() error, err error)

// inOrder fetches pieces side by side, and delivers them one after another. It
// keeps a few more in hand than there are stripes, so that a slow one does not idle the others.
func (j *Job) inOrder(ctx context.Context, pieces iter.Seq[piece]) error {
	group, ctx := errgroup.WithContext(ctx)
	queue := make(chan chan func() error, j.stripes()+4)
	stripes := make(chan struct{}, j.stripes())
	group.Go(func() error {
		defer close(queue)
		for fetch := range pieces {
			arrived := make(chan func() error, 1)
			select {
			case queue <- arrived:
			case <-ctx.Done():
				return ctx.Err()
			}
			stripes <- struct{}{}
			group.Go(func() error {
				defer func() { <-stripes }()
				deliver, err := fetch(ctx)
				if err == nil {
					arrived <- deliver
				}
				return err
			})
		}
		return nil
	})
	group.Go(func() error {
		for arrived := range queue {
			select {
			case deliver := <-arrived:
				if err := deliver(); err != nil {
					return err
				}
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
	return group.Wait()
}
