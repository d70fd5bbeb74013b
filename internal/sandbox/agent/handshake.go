package agent

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/ssmd/ssmd/protocol"
)

const handshakeTimeout = 15 * time.Second

type object = map[string]any

func (s *Session) handshake() error {
	began := time.Now()
	kms := object{"KMSKeyId": s.config.KeyID}
	randomChallenge := rand.Text()
	if s.config.Version.sendsRandomChallenge() {
		kms["Challenge"] = randomChallenge
	}
	var response struct {
		ProcessedClientActions []struct {
			ActionType   string
			ActionStatus int
			ActionResult struct {
				KMSCipherTextKey         []byte
				ChallengeAcknowledgement bool
			}
			Error string
		}
	}
	if err := s.ask(protocol.PayloadHandshakeRequest, object{
		"AgentVersion": s.config.Version.String(),
		"RequestedClientActions": []object{
			{"ActionType": "SessionType", "ActionParameters": object{"SessionType": "Standard_Stream", "Properties": nil}},
			{"ActionType": "KMSEncryption", "ActionParameters": kms},
		},
	}, &response); err != nil {
		return err
	}

	context := map[string]string{"aws:ssm:SessionId": s.config.SessionID, "aws:ssm:TargetId": s.config.NodeID}
	var blob []byte
	for _, action := range response.ProcessedClientActions {
		if action.ActionStatus != 1 {
			return fmt.Errorf("%s failed on client with status %d: %s", action.ActionType, action.ActionStatus, action.Error)
		}
		if action.ActionType == "KMSEncryption" {
			blob = action.ActionResult.KMSCipherTextKey
			if action.ActionResult.ChallengeAcknowledgement {
				context["aws:ssm:RandomChallenge"] = randomChallenge
			}
		}
	}
	dataKey, err := s.config.Decrypt(blob, context)
	if err != nil {
		return fmt.Errorf("fetching the data key failed: %w", err)
	}
	keys, err := newKeys(dataKey)
	if err != nil {
		return err
	}

	secret := []byte(rand.Text())
	var answer struct{ Challenge []byte }
	if err := s.ask(protocol.PayloadChallengeRequest, object{"Challenge": keys.seal(secret)}, &answer); err != nil {
		return err
	}
	if echoed, err := keys.open(answer.Challenge); err != nil || !bytes.Equal(echoed, secret) {
		return errors.New("the encryption challenge was answered wrongly")
	}
	s.mu.Lock()
	s.keys = keys
	s.mu.Unlock()
	return s.tell(protocol.PayloadHandshakeComplete, object{
		"HandshakeTimeToComplete": time.Since(began), "CustomerMessage": "This session is encrypted using AWS KMS.",
	})
}

func (s *Session) tell(kind protocol.PayloadType, body object) error {
	payload, err := json.Marshal(body)
	if err == nil {
		s.out.send(kind, payload)
	}
	return err
}

func (s *Session) ask(kind protocol.PayloadType, question object, answer any) error {
	if err := s.tell(kind, question); err != nil {
		return err
	}
	select {
	case f := <-s.replies:
		if f.PayloadType != kind+1 {
			return fmt.Errorf("payload type %d came in answer to type %d", f.PayloadType, kind)
		}
		return json.Unmarshal(f.Payload, answer)
	case <-time.After(handshakeTimeout):
		return errors.New("the handshake timed out")
	case <-s.ctx.Done():
		return s.ctx.Err()
	}
}

// keys are the two halves of a data key: the first protects output.
type keys struct{ output, input cipher.AEAD }

func newKeys(dataKey []byte) (*keys, error) {
	if len(dataKey) != 64 {
		return nil, fmt.Errorf("the data key has %d bytes, not 64", len(dataKey))
	}
	return &keys{output: NewAEAD(dataKey[:32]), input: NewAEAD(dataKey[32:])}, nil
}

// NewAEAD returns AES-GCM that puts a random nonce before each ciphertext.
func NewAEAD(key []byte) cipher.AEAD {
	block, err := aes.NewCipher(key)
	if err != nil {
		panic(err) // callers pass 32 bytes
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		panic(err)
	}
	return aead
}

func (k *keys) seal(data []byte) []byte          { return k.output.Seal(nil, nil, data, nil) }
func (k *keys) open(data []byte) ([]byte, error) { return k.input.Open(nil, nil, data, nil) }
