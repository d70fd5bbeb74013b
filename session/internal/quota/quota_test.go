package quota

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestOrderUrgencyAndCancel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, began := New[string](2, time.Second), time.Now()
		passed := make(chan string, 9)
		cancelled, cancel := context.WithTimeout(t.Context(), time.Second/2)
		defer cancel()
		for _, name := range []string{"a", "b", "cancelled", "c", "d", "urgent"} {
			ctx := t.Context()
			if name == "cancelled" {
				ctx = cancelled
			}
			go func() {
				err := table.Wait(ctx, "key", func() bool { return name == "urgent" })
				passed <- fmt.Sprint(name, " ", time.Since(began), " ", err == nil)
			}()
			time.Sleep(time.Millisecond)
		}
		for _, want := range []string{"a 0s true", "b 1ms true", "cancelled 500ms false", "urgent 1s true", "c 1.001s true", "d 2s true"} {
			if got := <-passed; got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	})
}

func TestKeysAreIndependentAndForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, began := PerSecond[int](0.5), time.Now()
		for key := range 1000 {
			if err := table.Wait(t.Context(), key, nil); err != nil || time.Since(began) > 0 {
				t.Fatalf("key %d waited: %v", key, err)
			}
		}
		time.Sleep(3 * time.Second)
		table.mu.Lock()
		defer table.mu.Unlock()
		if len(table.limiters) > 0 {
			t.Errorf("%d keys are left", len(table.limiters))
		}
	})
}
