// Package classify turns an error into a [Verdict]: who refused us, and
// whether a retry can help.
//
// It knows sarama, franz-go, the network and TLS, OAuth 2, Kerberos, schema
// registries, AWS, gRPC and gax, Pulsar, ClickHouse, MySQL and PostgreSQL. It
// imports only sarama: the others are recognised by their methods, or by package
// path and type name. [WithVerdict] decides one error, and [New] adds rules for
// further SDKs.
//
// # How an error is read
//
// An error is a tree, and each path from its root to a leaf is a chain. The
// tree is found through both forms of Unwrap, multierr and sarama's error
// lists. A chain gets its verdict from the first of these that decides:
//
//  1. The outermost error with a method Verdict() Verdict. Nothing beneath
//     it is read.
//  2. The deepest source rule. These know one SDK each. "This failure is
//     ours" is a decision like any other, so no wrapper overrides it.
//  3. The deepest generic rule: the network, TLS, files and contexts.
//  4. The deepest of the user's generic rules.
//
// Across chains [Auth] beats [SourceRead], which beats [Unclassified].
// Separately, [Fatal] beats [Retriable], which beats [Unknown].
//
// [WithEvidence] records what the error itself cannot tell, and [Boundary]
// limits which parts of it are read.
//
// # Limits
//
// Classification is pure and safe for concurrent use. It survives nil, typed
// nils, cycles, errors that cannot be compared, and methods or rules that
// panic. It reads 131,072 levels and follows 524,288 links at most, and gives
// the verdict on what it has seen by then. A shared cause is read once for
// each distinct evidence above it. It cannot help a method or rule that never
// returns.
package classify
