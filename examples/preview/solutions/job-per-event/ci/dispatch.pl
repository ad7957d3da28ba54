# Starts one Job for each signed delivery about a pull request.
use strict;
use warnings;
use Digest::SHA 'hmac_sha256_hex';
use IO::Socket::INET;
use JSON::PP;

sub start_job {
    my ($number) = @_;
    open my $template, '<', '/ci/job.yaml' or die $!;
    my $job = do { local $/; <$template> };
    $job =~ s/NUMBER/$number/g;
    $job =~ s/JOB_IMAGE/$ENV{JOB_IMAGE}/;
    open my $kubectl, '|-', qw(kubectl create -f -) or die $!;
    print $kubectl $job;
    return close $kubectl;
}

sub status_for {
    my ($peer) = @_;
    return '200 OK' unless (<$peer> // '') =~ /^POST /;
    my %header;
    while (<$peer>) {
        last unless /^([\w-]+):\s*(.*?)\s*$/;
        $header{ lc $1 } = $2;
    }
    read $peer, my $body, $header{'content-length'} // 0;
    return '403 Forbidden' if ($header{'x-gitea-signature'} // '') ne hmac_sha256_hex($body, $ENV{HOOK_KEY});
    my $event = decode_json $body;
    return '200 OK' if $header{'x-gitea-event'} ne 'pull_request';
    return '200 OK' if $event->{action} !~ /^(opened|reopened|synchronized|closed)$/;
    return start_job(int $event->{number}) ? '201 Created' : '500 No Job';
}

my $server = IO::Socket::INET->new(LocalPort => 9000, Listen => 32, ReuseAddr => 1) or die $!;
$SIG{CHLD} = 'IGNORE';
while (1) {
    my $peer = $server->accept or next;
    next if fork;
    $SIG{CHLD} = 'DEFAULT';
    alarm 60;
    print $peer 'HTTP/1.0 ', status_for($peer), "\r\nContent-Length: 0\r\n\r\n";
    exit;
}
