package protocol

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/aws/session-manager-plugin/src/config"
	"github.com/aws/session-manager-plugin/src/service"
	"github.com/google/uuid"
)

// Stage is how far a channel has come towards carrying data.
type Stage int

// The stages, in order. An agent that wants no handshake goes from
// AwaitingAgent straight to Established.
const (
	AwaitingAgent Stage = iota
	AwaitingKey
	AwaitingChallenge
	AwaitingComplete
	Established
)

// ErrNotAShell marks a session whose document gives no terminal to type into.
var ErrNotAShell = errors.New("the session is not a shell")

// KeyRequest holds the arguments for KMS GenerateDataKey.
type KeyRequest struct {
	KeyID   string
	Context map[string]string
}

const (
	actionSessionType = "SessionType"
	actionKMS         = "KMSEncryption"

	actionSucceeded   = 1
	actionUnsupported = 3
)

type handshakeRequest struct {
	AgentVersion           string
	RequestedClientActions []struct {
		ActionType       string
		ActionParameters json.RawMessage
	}
}

type actionParameters struct {
	SessionType string
	Properties  json.RawMessage
	KMSKeyID    string `json:"KMSKeyId"`
	Challenge   string
}

type handshakeResponse struct {
	ClientVersion          string
	ProcessedClientActions []processedAction
	Errors                 []string
}

type processedAction struct {
	ActionType   string
	ActionStatus int
	ActionResult *kmsResult
	Error        string
}

type kmsResult struct {
	KMSCipherTextKey         []byte
	KMSCipherTextHash        []byte
	ChallengeAcknowledgement bool
}

type challenge struct {
	Challenge []byte
}

// OpenMessage returns the text message that must be the first on each websocket.
func (c *Channel) OpenMessage(token string) []byte {
	return mustJSON(service.OpenDataChannelInput{
		MessageSchemaVersion: new(config.MessageSchemaVersion),
		RequestId:            new(uuid.NewString()),
		TokenValue:           &token,
		ClientId:             &c.clientID,
		ClientVersion:        new(clientVersion),
	})
}

func (c *Channel) onHandshakeRequest(payload []byte) (*KeyRequest, error) {
	var request handshakeRequest
	if err := json.Unmarshal(payload, &request); err != nil {
		return nil, fmt.Errorf("unreadable handshake request: %w", err)
	}
	c.agentVersion = request.AgentVersion
	c.response = handshakeResponse{ClientVersion: clientVersion}
	var key *KeyRequest
	for _, action := range request.RequestedClientActions {
		done := processedAction{ActionType: action.ActionType, ActionStatus: actionSucceeded}
		var params actionParameters
		err := json.Unmarshal(action.ActionParameters, &params)
		switch {
		case action.ActionType != actionSessionType && action.ActionType != actionKMS:
			done.ActionStatus = actionUnsupported
			done.Error = "ssmd does not support this action"
		case err != nil:
			return nil, fmt.Errorf("unreadable handshake action %s: %w", action.ActionType, err)
		case action.ActionType == actionKMS:
			key = c.keyRequest(params)
			done.ActionResult = &kmsResult{ChallengeAcknowledgement: params.Challenge != ""}
		default:
			if err := c.onSessionType(params); err != nil {
				return nil, err
			}
		}
		c.response.ProcessedClientActions = append(c.response.ProcessedClientActions, done)
	}
	if key != nil {
		c.stage = AwaitingKey
		return key, nil
	}
	c.enqueue(PayloadHandshakeResponse, mustJSON(c.response))
	c.stage = AwaitingComplete
	return nil, nil //nolint:nilnil // no key is wanted
}

func (c *Channel) onSessionType(params actionParameters) error {
	if err := c.checkSessionType(params.SessionType); err != nil || !c.config.Port {
		return err
	}
	if err := json.Unmarshal(params.Properties, &c.port); err != nil {
		return fmt.Errorf("unreadable properties of a Port session: %w", err)
	}
	return nil
}

func (c *Channel) keyRequest(params actionParameters) *KeyRequest {
	context := map[string]string{"aws:ssm:SessionId": c.config.SessionID, "aws:ssm:TargetId": c.config.TargetID}
	if params.Challenge != "" {
		context["aws:ssm:RandomChallenge"] = params.Challenge
	}
	return &KeyRequest{KeyID: params.KMSKeyID, Context: context}
}

// SetKey answers a KeyRequest with the data key and its ciphertext from KMS.
func (c *Channel) SetKey(plaintext, ciphertext []byte) error {
	if c.stage != AwaitingKey {
		return errors.New("the agent has not asked for a key")
	}
	keys, err := newSessionCipher(plaintext)
	if err != nil {
		return err
	}
	for _, action := range c.response.ProcessedClientActions {
		if action.ActionResult != nil {
			action.ActionResult.KMSCipherTextKey = ciphertext
		}
	}
	c.enqueue(PayloadHandshakeResponse, mustJSON(c.response))
	c.cipher, c.stage = keys, AwaitingChallenge
	return nil
}

func (c *Channel) onChallenge(payload []byte) error {
	var request challenge
	if err := json.Unmarshal(payload, &request); err != nil {
		return fmt.Errorf("unreadable encryption challenge: %w", err)
	}
	secret, err := c.cipher.open(request.Challenge)
	if err != nil {
		return err
	}
	c.enqueue(PayloadChallengeResponse, mustJSON(challenge{c.cipher.seal(secret)}))
	c.stage = AwaitingComplete
	return nil
}
