//go:build unix

package kafkatest

import (
	"context"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

const (
	scramSHA256     = 1 // the mechanism's number on the wire
	scramIterations = 4096
)

var errNotYet = errors.New("has not seen the change")

// AddUser creates a SCRAM-SHA-256 user, who may do nothing until Grant.
func (c *Cluster) AddUser(ctx context.Context, user, password string) error {
	if c.controller == nil {
		return fmt.Errorf("kafkatest: add user %s: the cluster has no SASL listener", user)
	}
	salt := []byte(rand.Text())
	salted, err := pbkdf2.Key(sha256.New, password, salt, scramIterations, sha256.Size)
	if err != nil {
		return fmt.Errorf("kafkatest: add user %s: %w", user, err)
	}
	req := kmsg.NewPtrAlterUserSCRAMCredentialsRequest()
	req.Upsertions = []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{{
		Name: user, Mechanism: scramSHA256, Iterations: scramIterations, Salt: salt, SaltedPassword: salted,
	}}
	if err := c.alterUser(ctx, req, user, true); err != nil {
		return err
	}
	// A broker lists a credential a moment before it accepts it.
	return c.everywhere(ctx, "log in as "+user, func(ctx context.Context, n *node) error {
		client, err := kgo.NewClient(kgo.SeedBrokers(n.addrs[SASL]), kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha256Mechanism()))
		if err != nil {
			return permanentError{err}
		}
		defer client.Close()
		return client.Ping(ctx)
	})
}

// DeleteUser deletes a SCRAM user. Kafka leaves the user's open connections
// alone, so the loss shows only after CutConnections.
func (c *Cluster) DeleteUser(ctx context.Context, user string) error {
	req := kmsg.NewPtrAlterUserSCRAMCredentialsRequest()
	req.Deletions = []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: user, Mechanism: scramSHA256}}
	return c.alterUser(ctx, req, user, false)
}

func (c *Cluster) alterUser(ctx context.Context, req *kmsg.AlterUserSCRAMCredentialsRequest, user string, exists bool) error {
	what := "alter user " + user
	err := c.anywhere(ctx, what, func(ctx context.Context, n *node) error {
		resp, err := req.RequestWith(ctx, n)
		if err != nil || resp.Results[0].ErrorCode == kerr.ResourceNotFound.Code {
			return err
		}
		return answer(resp.Results[0].ErrorCode, resp.Results[0].ErrorMessage)
	})
	if err != nil {
		return err
	}
	return c.everywhere(ctx, what, func(ctx context.Context, n *node) error {
		describe := kmsg.NewPtrDescribeUserSCRAMCredentialsRequest()
		describe.Users = []kmsg.DescribeUserSCRAMCredentialsRequestUser{{Name: user}}
		resp, err := describe.RequestWith(ctx, n)
		if err == nil && (len(resp.Results) > 0 && resp.Results[0].ErrorCode == 0) != exists {
			return errNotYet
		}
		return err
	})
}

// OAuthSession is how long an OAUTHBEARER login lasts before the client must renew it.
const OAuthSession = 3 * time.Second

// Token returns an unsigned JWT for subject, which the SASL listener accepts for an hour.
func Token(subject string) string {
	now, encode := time.Now(), base64.RawURLEncoding.EncodeToString
	claims := fmt.Appendf(nil, `{"sub":%q,"iat":%d,"exp":%d}`, subject, now.Add(-time.Minute).Unix(), now.Add(time.Hour).Unix())
	return encode([]byte(`{"alg":"none"}`)) + "." + encode(claims) + "."
}

// ACL allows a user one operation on one resource. Write and Read each imply Describe.
type ACL struct {
	User      string
	Operation kmsg.ACLOperation
	Resource  kmsg.ACLResourceType
	Name      string
}

// TopicACL is an ACL on a topic.
func TopicACL(user string, op kmsg.ACLOperation, topic string) ACL {
	return ACL{User: user, Operation: op, Resource: kmsg.ACLResourceTypeTopic, Name: topic}
}

// Grant adds ACLs.
func (c *Cluster) Grant(ctx context.Context, acls ...ACL) error {
	req := kmsg.NewPtrCreateACLsRequest()
	for _, a := range acls {
		req.Creations = append(req.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: a.Resource, ResourceName: a.Name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
			Principal: "User:" + a.User, Host: "*", Operation: a.Operation, PermissionType: kmsg.ACLPermissionTypeAllow,
		})
	}
	return c.alterACLs(ctx, acls, true, func(ctx context.Context, n *node) error {
		resp, err := req.RequestWith(ctx, n)
		if err != nil {
			return err
		}
		for _, r := range resp.Results {
			err = errors.Join(err, answer(r.ErrorCode, r.ErrorMessage))
		}
		return err
	})
}

// Revoke removes ACLs, all in one step. It binds open connections too.
func (c *Cluster) Revoke(ctx context.Context, acls ...ACL) error {
	req := kmsg.NewPtrDeleteACLsRequest()
	for _, a := range acls {
		req.Filters = append(req.Filters, kmsg.DeleteACLsRequestFilter{
			ResourceType: a.Resource, ResourceName: &a.Name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
			Principal: new("User:" + a.User), Operation: a.Operation, PermissionType: kmsg.ACLPermissionTypeAllow,
		})
	}
	return c.alterACLs(ctx, acls, false, func(ctx context.Context, n *node) error {
		resp, err := req.RequestWith(ctx, n)
		if err != nil {
			return err
		}
		for _, r := range resp.Results {
			err = errors.Join(err, answer(r.ErrorCode, r.ErrorMessage))
		}
		return err
	})
}

// alterACLs makes a change, and waits until the ACLs exist everywhere, or nowhere.
func (c *Cluster) alterACLs(ctx context.Context, acls []ACL, exist bool, change func(context.Context, *node) error) error {
	if err := c.anywhere(ctx, "alter ACLs", change); err != nil {
		return err
	}
	return c.everywhere(ctx, "wait for ACLs", func(ctx context.Context, n *node) error {
		for _, a := range acls {
			req := kmsg.NewPtrDescribeACLsRequest()
			req.ResourceType, req.ResourceName, req.ResourcePatternType = a.Resource, &a.Name, kmsg.ACLResourcePatternTypeLiteral
			req.Principal, req.Operation, req.PermissionType = new("User:"+a.User), a.Operation, kmsg.ACLPermissionTypeAllow
			resp, err := req.RequestWith(ctx, n)
			if err != nil {
				return err
			}
			if err := answer(resp.ErrorCode, resp.ErrorMessage); err != nil {
				return err
			}
			if (len(resp.Resources) > 0) != exist {
				return errNotYet
			}
		}
		return nil
	})
}
