//! The URLs that managed hosts hand out, on a PostgreSQL that takes nothing but TLS.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
};

use prism_private_postgres::PrivateServer;
use sqlx::{Connection, PgConnection, raw_sql};

use super::{Authority, HOST, MISNAMED, UNTRUSTED, system_authority};
use crate::{
    project::{Project, node},
    support::eventually,
};

/// The role `holder` needs a certificate, and any other a password.
const RULES: &str = "hostssl all holder 127.0.0.1/32 cert
hostssl all all 127.0.0.1/32 scram-sha-256
";

/// Its certificate is for `HOST`, so `127.0.0.1` reaches it under a wrong name.
struct Postgres {
    server: PrivateServer,
    _home: Project,
}

impl Postgres {
    async fn start(authority: &Authority) -> Self {
        let home = Project::without_database();
        let server = PrivateServer::start(home.path()).await.unwrap();
        let mut admin = PgConnection::connect(server.url().expose()).await.unwrap();
        let (identity, owner) = (authority.certify(HOST), server.data_dir().metadata().unwrap());
        for (name, content) in [
            ("server.crt", identity.certificate.pem()),
            ("server.key", identity.key.serialize_pem()),
            ("clients.crt", authority.pem()),
            ("pg_hba.conf", RULES.into()),
        ] {
            let path = server.data_dir().join(name);
            fs::write(&path, content).unwrap();
            fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
            chown(&path, Some(owner.uid()), None).unwrap();
        }
        for statement in [
            "CREATE ROLE holder LOGIN SUPERUSER",
            "ALTER SYSTEM SET ssl = on",
            "ALTER SYSTEM SET ssl_ca_file = 'clients.crt'",
            "SELECT pg_reload_conf()",
        ] {
            raw_sql(statement).execute(&mut admin).await.unwrap();
        }
        let secure = server.url().expose().replace("sslmode=disable", "sslmode=require");
        eventually("it spoke TLS", async || PgConnection::connect(&secure).await.is_ok()).await;
        Self { server, _home: home }
    }

    fn url(&self, host: &str, query: &str) -> String {
        self.server.url().expose().replace("127.0.0.1", host).replace("sslmode=disable", query)
    }
}

/// A project that is its own home folder, with the server's CA in `ca.pem` and another's beside it.
fn project(authority: &Authority) -> Project {
    let mut project = Project::without_database();
    project.environment.push(("HOME".into(), project.path().display().to_string()));
    project.write("ca.pem", authority.pem());
    project.write("other.pem", Authority::new().pem());
    project
}

/// Both prism and libpq have to connect, or else both have to fail, and prism with `refusal`.
async fn assert_as_libpq(project: &Project, url: &str, refusal: Option<&str>) {
    let mut psql = tokio::process::Command::new("psql");
    psql.args(["-Xwc", "SELECT", url]).current_dir(project.path());
    psql.env_clear().env("PATH", std::env::var("PATH").unwrap()).envs(project.environment.clone());
    let psql = psql.output().await.unwrap();
    assert_eq!(psql.status.success(), refusal.is_none(), "{url}: {psql:?}");
    assert_outcome(project, url, refusal).await;
}

async fn assert_outcome(project: &Project, url: &str, refusal: Option<&str>) {
    eprintln!("trying {url}");
    let prism =
        project.run(&format!("migrate --database-url {url}"), refusal.is_some().into()).await;
    prism.assert_logged(refusal.unwrap_or_default());
    assert!(!prism.log().contains("waiting for the database"), "waiting mends none of these");
}

#[tokio::test]
async fn a_url_connects_where_libpq_does_and_is_refused_where_it_is() {
    let authority = Authority::new();
    let (postgres, project) = (Postgres::start(&authority).await, project(&authority));
    let holder = authority.certify("holder");
    project.write("holder.crt", holder.certificate.pem());
    project.write("holder.key", holder.key.serialize_pem());
    fs::set_permissions(project.path().join("holder.key"), Permissions::from_mode(0o600)).unwrap();

    for (host, query, refusal) in [
        (HOST, "sslmode=disable", Some("no encryption")),
        (HOST, "sslmode=allow", None),
        (HOST, "sslmode=prefer", None),
        (HOST, "sslmode=require", None),
        (HOST, "sslmode=require&sslrootcert=absent.pem", None),
        (HOST, "sslmode=require&sslrootcert=other.pem", Some(UNTRUSTED)),
        (HOST, "ssl=true&sslrootcert=other.pem", Some("`sslrootcert=FILE`")),
        ("127.0.0.1", "sslmode=require&sslrootcert=ca.pem", None),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=ca.pem", None),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=ca.pem", Some(MISNAMED)),
        (HOST, "sslmode=verify-full&sslrootcert=ca.pem", None),
        (HOST, "sslmode=verify-full&sslrootcert=other.pem", Some(UNTRUSTED)),
        (HOST, "sslmode=verify-full&sslrootcert=absent.pem", Some("`sslrootcert` names can't")),
        (HOST, "user=holder&sslmode=require", Some("valid client certificate")),
        (HOST, "user=holder&sslmode=require&sslcert=holder.crt&sslkey=holder.key", None),
    ] {
        assert_as_libpq(&project, &postgres.url(host, query), refusal).await;
    }

    let usual = project.path().join(".postgresql");
    fs::create_dir(&usual).unwrap();
    let url = postgres.url(HOST, "user=holder&sslmode=require");
    fs::copy(project.path().join("holder.crt"), usual.join("postgresql.crt")).unwrap();
    fs::copy(project.path().join("holder.key"), usual.join("postgresql.key")).unwrap();
    for (root, refusal) in [("other.pem", Some(UNTRUSTED)), ("ca.pem", None)] {
        fs::copy(project.path().join(root), usual.join("root.crt")).unwrap();
        assert_as_libpq(&project, &url, refusal).await;
    }
}

/// libpq has this from version 16 on, so the installed psql may not know it.
#[tokio::test]
async fn sslrootcert_system_verifies_in_full_with_the_systems_cas() {
    let (mut trusting, mut other) = (Project::without_database(), Project::without_database());
    let postgres = Postgres::start(&system_authority(&mut trusting)).await;
    system_authority(&mut other);
    for (project, host, query, refusal) in [
        (&trusting, HOST, "sslrootcert=system&sslmode=verify-full", None),
        (&trusting, HOST, "sslrootcert=system", None),
        (&other, HOST, "sslrootcert=system", Some(UNTRUSTED)),
        (&trusting, "127.0.0.1", "sslrootcert=system", Some(MISNAMED)),
        (
            &trusting,
            HOST,
            "sslrootcert=system&sslmode=require",
            Some("needs `sslmode=verify-full`"),
        ),
    ] {
        assert_outcome(project, &postgres.url(host, query), refusal).await;
    }
}

#[tokio::test]
async fn blocks_are_stored_over_tls_and_an_ignored_parameter_is_named() {
    let authority = Authority::new();
    let (postgres, project) = (Postgres::start(&authority).await, project(&authority));
    let query = "sslmode=verify-full&sslrootcert=ca.pem&channel_binding=require&sslpassword=SECRET";
    let node = node(20).await;
    let flags = format!("--rpc {} --database-url {}", node.url(), postgres.url(HOST, query));
    let prism = project.run(&format!("run {flags} --from 0 --to 20"), 0).await;
    prism.assert_logged("`channel_binding` is ignored");
    prism.assert_logged("`sslpassword` is ignored");
    assert!(!prism.log().contains("SECRET"));
    let verify = project.run(&format!("verify {flags}"), 0).await;
    assert!(verify.stdout().contains("blocks 0 to 20 equal"));
}
