//! Tables as spreadsheets, pandas, R and archives write them.

use super::text::DELIMITERS;
use super::*;

#[test]
fn any_table_reads_back_whatever_its_delimiter_quoting_and_empty_rows() {
    let pieces = ["a", "1,5", "x;y", "\"", "two words", "é", "l\nl", "|"];
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let names: Vec<String> = (0..random.usize(1..4))
            .map(|column| format!("c{column}"))
            .collect();
        let cells: Vec<&str> = (0..names.len() * random.usize(1..5))
            .map(|_| pieces[random.usize(..8)])
            .collect();
        let mut writer = csv::WriterBuilder::new();
        writer
            .delimiter(DELIMITERS[random.usize(..4)])
            .terminator([csv::Terminator::CRLF, csv::Terminator::Any(b'\n')][random.usize(..2)]);
        let mut writer = writer
            .quote_style([csv::QuoteStyle::Always, csv::QuoteStyle::Necessary][random.usize(..2)])
            .from_writer(Vec::new());
        writer.write_record(&names).unwrap();
        for row in cells.chunks(names.len()) {
            writer.write_record(row).unwrap();
            if random.bool() {
                writer.write_record(vec![""; names.len()]).unwrap();
            }
        }
        assert_eq!(
            parse("t", &writer.into_inner().unwrap(), &mut Vec::new()),
            Ok(Dimension::Rows {
                names,
                cells: cells.into_iter().collect()
            }),
            "seed {seed}"
        );
    }
}

#[test]
fn a_doubtful_table_is_refused_with_its_line() {
    for (text, expected) in [
        (
            "a\tb\tc\n2\t\"efg\t2\n3\thij\t3\n4\t\"klm\"\t4\n",
            "t:2: a quote that opens here",
        ),
        ("a,b\n1,\"x\n2,y\n", "t:2: a quote that opens here"),
        ("a,b\n1,x\n2,\"y\n", "t:3: a quote that opens here"),
        (
            "Sample ID,Sample-ID\nx,y\n",
            "t:1: columns 1 and 2 would both be $Sample_ID",
        ),
        ("A,fq/a.gz\nB,fq/b.gz\n", "t:1: this looks like data"),
        (
            "S1,S1_R1.fq.gz\nS2,S2_R1.fq.gz\n",
            "t:1: this looks like data",
        ),
        (
            "sample,,\nA,a.fq,x\nB,b.fq,y\n",
            "t:2: this looks like data",
        ),
        ("s,f\nA,a,b,x\nB,b,c,y\n", "t:2: this value is in a column"),
        ("id,dose\n1,0,5\n2,1,5\n", "t:2: this value is in a column"),
        (
            "# a,\"b\nid,a\nA,2\n\"B\",5\nC,x\n",
            "t:1: a quote that opens here",
        ),
        ("0.1,7\n0.2,8\n", "t:1: this looks like data"),
        (
            "id,n\n\n1,2,5\n",
            "t:3: this value is in a column that the first row does not name",
        ),
        (
            "id;n\r\n1;2\r\n3\r\n",
            "t:3: this row ends before the column `n`",
        ),
        ("sample,\nA,x\nB,y\n", "t:2: this value is in a column"),
        (
            "sample,\ncontrol,wt\nmut1,ko\n",
            "t:2: this value is in a column",
        ),
        ("id,n\n", "t: it has no rows"),
    ] {
        let message = parse("t", text.as_bytes(), &mut Vec::new())
            .unwrap_err()
            .to_string();
        assert!(message.starts_with(expected), "{message}");
    }
}

/// Each row as `name=value` words, and the notes.
fn read_as_text(text: &str) -> (String, String) {
    let mut notes = Vec::new();
    let table = parse("t", text.as_bytes(), &mut notes).unwrap();
    let variables = (0..table.count()).flat_map(|row| table.row(row));
    let words: Vec<String> = variables
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    (words.join(" "), notes.join("\n"))
}

#[test]
fn ordinary_headers_are_found_and_mended_with_a_note() {
    for (text, values, note) in [
        (
            "#SampleID\tBarcode\n#An example\nPC.354\tAG\nPC.355\tAA\n",
            "SampleID=PC.354 Barcode=AG SampleID=PC.355 Barcode=AA",
            "t:2: this comment is skipped",
        ),
        (
            "#s,f\n#A,a\nB,b\n",
            "s=#A f=a s=B f=b",
            "t:2: this row looks commented out",
        ),
        (
            "# made today, by me\ns,f\nA,a.fq\n",
            "s=A f=a.fq",
            "The columns are s, f",
        ),
        (
            "# made by me, today\nSample ID,f\nA,a.fq\n",
            "Sample_ID=A f=a.fq",
            "The columns are Sample_ID, f",
        ),
        (
            "# made by me, today\nSample ID,R1\nA,a\n",
            "Sample_ID=A R1=a",
            "The columns are Sample_ID, R1",
        ),
        (
            "# my sample,f\nA,a.fq\n",
            "my_sample=A f=a.fq",
            "is $my_sample",
        ),
        (
            "# my sample,f\nS-1,a\n",
            "my_sample=S-1 f=a",
            "is $my_sample",
        ),
        (
            "Experiment,\ns,n\nA,1\n",
            "s=A n=1",
            "t:1: what stands above",
        ),
        ("# s,f\nA,b\n", "s=A f=b", "`# s` is $s"),
        (
            "s,n\nA,1\nTotal,1\n",
            "s=A n=1 s=Total n=1",
            "t:3: this row may hold totals",
        ),
        (
            "Run,Assay Type,GEO_Accession (exp)\nS1,\"a, b\",G\n",
            "Run=S1 Assay_Type=a, b GEO_Accession_exp=G",
            "t:1: among the columns, `Assay Type` is $Assay_Type, `GEO",
        ),
        (
            "Size (mg, dry);n\n1,5;2\n",
            "Size_mg_dry=1,5 n=2",
            "is $Size_mg_dry",
        ),
        (
            "sample-id\tsite\n#q2:types\tcategorical\nA\tgut\n",
            "sample_id=A site=gut",
            "t:2: this comment is skipped",
        ),
        (
            "#SampleID\tsite\n#q2:types\tcategorical\nA\tgut\n",
            "SampleID=A site=gut",
            "`#SampleID` is $SampleID",
        ),
        (
            ",lr,seed\n0,0.1,7\n",
            "index=0 lr=0.1 seed=7",
            "the first is $index",
        ),
        (
            "\"\",\"lr\"\n\"1\",0.1\n",
            "index=1 lr=0.1",
            "the first is $index",
        ),
        (
            "\"lr\"\t\"n\"\n\"a\"\t0.1\t2\n",
            "index=a lr=0.1 n=2",
            "the first is $index",
        ),
        (
            "# by me; today\n# a, b, c, d\na,b\n1,2\n",
            "a=1 b=2",
            "t:1: what stands above",
        ),
        (
            "# a note\nsample\nA\n",
            "sample=A",
            "t:1: what stands above",
        ),
        ("## v1\n#a,b\n1,2\n", "a=1 b=2", "t:2: among the columns"),
        (
            "My samples\n\nid;n\n1;2\n",
            "id=1 n=2",
            "t:1: what stands above",
        ),
        (
            "Samples,,\n,,\na,b,c\n1,2,3\n",
            "a=1 b=2 c=3",
            "t:1: what stands above",
        ),
        (
            "a\tb\n#B\tx\n",
            "a=#B b=x",
            "t:2: this row looks commented out",
        ),
        (
            "PATH,RANDOM\na,b\n",
            "PATH=a RANDOM=b",
            "the column RANDOM has the name",
        ),
        (
            "a,b\n\"1,2\n3\",4\n",
            "a=1,2\n3 b=4",
            "t:2: a quoted value here runs over",
        ),
        (
            "sizes\n1,2\n3,4\n",
            "sizes=1,2 sizes=3,4",
            "t:1: this names the only column",
        ),
    ] {
        let (found, notes) = read_as_text(text);
        assert_eq!(found, values, "{text}");
        assert!(notes.contains(note), "{text}: {notes}");
    }
}

#[test]
fn a_table_with_plain_names_is_read_as_it_stands() {
    for (text, values) in [
        (",a,b\n,1,2\n", "a=1 b=2"),
        ("a,b,\n1,,\n", "a=1 b="),
        ("sep=;\na;b\n1,5;2\n", "a=1,5 b=2"),
        ("a\tb\n5\" disk\t\"x\" y\n", "a=5\" disk b=x y"),
        ("_a__b,inf\n1,2\n", "_a__b=1 inf=2"),
    ] {
        assert_eq!(
            read_as_text(text),
            (values.to_owned(), String::new()),
            "{text}"
        );
    }
}
