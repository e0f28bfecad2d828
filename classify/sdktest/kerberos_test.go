package sdktest

import (
	"encoding/binary"
	"fmt"
	"testing"
	"time"

	"github.com/jcmturner/gofork/encoding/asn1"
	"github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/iana/errorcode"
	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/iana/patype"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"
	"github.com/stretchr/testify/require"
)

const realm = "STUB.TEST"

func kerberosConfig(kdc string) *config.Config {
	c := config.New()
	c.LibDefaults.DefaultRealm = realm
	c.LibDefaults.DNSLookupKDC = false
	c.LibDefaults.UDPPreferenceLimit = 1 // TCP only
	c.Realms = []config.Realm{{Realm: realm, KDC: []string{kdc}}}
	return c
}

func TestKerberos(t *testing.T) {
	login := func(user, kdc string) error {
		return client.NewWithPassword(user, realm, "secret", kerberosConfig(kdc)).Login()
	}
	for code, want := range map[int32]string{
		errorcode.KDC_ERR_C_PRINCIPAL_UNKNOWN: authn,
		errorcode.KDC_ERR_CLIENT_REVOKED:      authn,
		errorcode.KDC_ERR_PREAUTH_FAILED:      authn,
		errorcode.KDC_ERR_POLICY:              authz,
		errorcode.KDC_ERR_S_PRINCIPAL_UNKNOWN: oursFatal,
		errorcode.KDC_ERR_SVC_UNAVAILABLE:     readRetry,
		errorcode.KRB_AP_ERR_SKEW:             oursUnknown,
	} {
		label := fmt.Sprintf("kerberos_%d", code)
		reply := messages.NewKRBError(types.NewPrincipalName(2, "krbtgt/"+realm), realm, code, "")
		expect(t, reply, want, label)

		// A failed pre-authentication is tried again, with the reply's hint.
		reply.EData = preauthenticationHint(t)
		packet, err := reply.Marshal()
		require.NoError(t, err)
		kdc := greet(t, append(binary.BigEndian.AppendUint32(nil, uint32(len(packet))), packet...))
		err = login("id", kdc)
		expect(t, err, want, label)

		// Asking for a service ticket logs in too, and flattens the error.
		_, _, err = client.NewWithPassword("id", realm, "secret", kerberosConfig(kdc)).GetServiceTicket("kafka/broker")
		expect(t, err, want, label)
	}
	expect(t, login("id", refusing(t)), readRetry, "kerberos_unreachable")

	wrongKeytab := keytab.New()
	require.NoError(t, wrongKeytab.AddEntry("other", realm, "secret", time.Now(), 1, etypeID.AES256_CTS_HMAC_SHA1_96))
	err := client.NewWithKeytab("id", realm, wrongKeytab, kerberosConfig(refusing(t)), client.AssumePreAuthentication(true)).Login()
	expect(t, err, oursFatal, "kerberos_keytab")
}

func preauthenticationHint(t *testing.T) []byte {
	t.Helper()
	info, err := asn1.Marshal(types.ETypeInfo2{{EType: etypeID.AES256_CTS_HMAC_SHA1_96}})
	require.NoError(t, err)
	hint, err := asn1.Marshal(types.PADataSequence{{PADataType: patype.PA_ETYPE_INFO2, PADataValue: info}})
	require.NoError(t, err)
	return hint
}
