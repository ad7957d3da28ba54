//! What the back end will not do.

use std::net::TcpListener;

use serde_json::json;

use super::{Lab, small};
use crate::world::World;

#[test]
fn names_and_the_acknowledgement_are_judged_before_anything_is_contacted() {
    let (world, server) = (world!(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = server.local_addr().unwrap();
    let context = |name| json!({"name": name, "context": {"cluster": "lab"}});
    let clusters = json!([{"name": "lab", "cluster": {"server": format!("https://{address}")}}]);
    let config =
        json!({"current-context": "lab", "contexts": [context("lab"), context("shop-prod")], "clusters": clusters});
    world.write("kubeconfig", &config.to_string());
    small().write(&world, "task");
    let run =
        |options: &str| World::sealrun(&world, &format!("run task -a nop --out run --kubeconfig kubeconfig {options}"));
    let on = |options: &str| run(&format!("--backend kubernetes --registry {address}/a {options}"));

    on("--namespace trials --context shop-prod --acknowledge shop-prod").exits(1).says("contains `prod`");
    on("--namespace trials").exits(1).says("not acknowledged");
    on("--namespace trials --acknowledge other").exits(1).says("you acknowledged `other`");
    on("--namespace shop-prod --acknowledge lab").exits(1).says("refusing the namespace");
    on("--namespace kube-system --acknowledge lab").exits(1).says("refusing the namespace");
    on("--namespace ../a --acknowledge lab").exits(2).says("not the name of a namespace");
    on("").exits(2).says("needs a namespace");
    run("--backend kubernetes --namespace trials").exits(2).says("needs a registry");
    run("--backend kubernetes --namespace trials --registry team/images").exits(2).says("registry's host");
    run("--namespace trials").exits(2).says("--backend kubernetes");

    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err() && !world.path("run").exists());
}

#[test]
#[ignore = "needs a cluster"]
fn a_private_image_and_what_is_built_from_it_stay_on_this_machine() {
    let Some(lab) = Lab::new() else { return };
    let marked = "FROM base\nLABEL sealrun.private=true\nRUN echo code > /app/own";
    lab.run(&small().file("environment/Dockerfile", marked), "").exits(3).says("is private").says("--backend local");

    // Labels are not inherited through COPY --from.
    lab.world
        .sh(r#"layer=$(sha256sum base.tar | cut -c -64)
            echo '{"os": "linux", "config": {"Labels": {"sealrun.private": "true"}},
                "rootfs": {"type": "layers", "diff_ids": ["sha256:'$layer'"]}}' > config.json
            echo '[{"Config": "config.json", "Layers": ["base.tar"]}]' > manifest.json
            tar -cf app.tar manifest.json config.json base.tar; $SEALRUN image import app.tar --tag app"#)
        .exits(0);
    for dockerfile in ["FROM app\nRUN touch /new", "FROM base\nCOPY --from=app /app/kept /copied"] {
        lab.run(&small().file("environment/Dockerfile", dockerfile), "").exits(3).says("is private");
    }
    let tags = lab.world.sh("skopeo list-tags --tls-verify=false docker://$SEALRUN_REGISTRY").exits(0).json();
    assert_eq!(tags["Tags"].as_array().unwrap().len(), 1, "only the guest: {tags}");
}

#[test]
#[ignore = "needs a cluster"]
fn what_the_cluster_refuses_is_said_before_any_trial() {
    let Some(lab) = Lab::new() else { return };
    lab.run(&small(), "--namespace default").exits(1).says("cannot list pods").says("sealrun env role");
    lab.run(&small(), "--runtime-class absent").exits(1).says("RuntimeClass \"absent\" not found");
    lab.kubectl(r#"patch networkpolicy sealrun-deny-all --type=merge --patch={"spec":{"egress":[{}]}}"#);
    lab.run(&small(), "").exits(1).says("sealrun-deny-all is not as sealrun writes it");

    let as_administrator = format!("--kubeconfig {} --max-system-workloads 0", lab.cluster.kubeconfig().display());
    lab.kubectl("create job someones --image=busybox:1.37 --namespace=kube-system -- true");
    let said = lab.run(&small(), &as_administrator);
    lab.kubectl("delete job someones --namespace=kube-system");
    said.exits(1).says("unusual workloads").says("someones");
    assert!(!lab.world.path("run").exists());
}
