#!/usr/bin/perl
# Interpreter load: regular expressions, hashes, sorting and calls.
use strict;
use warnings;
my ($seed, $total) = (1, 0);
sub next_word { $seed = ($seed * 1103515245 + 12345) % 2147483648; return sprintf "w%x", $seed % 50000 }
for (1 .. 16) {
    my $text = join " ", map { next_word() } 1 .. 50000;
    my %count;
    $count{$1}++ while $text =~ /(\w+)/g;
    $text =~ s/w([a-f])(\w)/\U$2$1/g;
    my @top = sort { $count{$b} <=> $count{$a} or $a cmp $b } keys %count;
    $total += length($text) + $count{ $top[0] };
}
print "$total\n";
