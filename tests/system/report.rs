//! `hqt report`, as a browser shows it.

use hqt_tests::Lab;

#[test]
fn the_page_needs_no_network_and_task_text_stays_text() {
    let lab = Lab::local();
    let attack =
        "<img src=x onerror=alert(1)></pre></title></svg><script>document.body.remove()</script>";
    lab.write(
        "<b>t",
        format!("#HQ --for i=1..20\nsleep 0.02\n#HQ --name=bad\necho '{attack}' >&2; false\n"),
    );
    lab.run("hqt run '<b>t'").exits(1);
    lab.ok("hqt report '<b>t' -o page.html")
        .says("wrote page.html");
    // A page around the report counts what the browser has made of it.
    let count = "const page = document.querySelector('iframe').contentDocument; \
        const count = selector => page.querySelectorAll(selector).length; \
        document.body.textContent = [count('img, script, link, [src], [href], h1 b'), count('svg'), count('rect.good > title') > 20, \
        page.querySelector('svg').getBoundingClientRect().width > 200, page.querySelector('pre').textContent === attack].join(' ')";
    let attack = attack.replace('<', "\\x3c");
    lab.write("outer.html", format!("<script>const attack = '{attack}'; onload = () => {{ {count} }}</script><iframe width=900 src=page.html></iframe>"));

    let browser = "chromium --headless --no-sandbox --disable-gpu --user-data-dir=profile --allow-file-access-from-files";
    // Chromium starts as root only without its sandbox.
    lab.root(&format!("{browser} --dump-dom outer.html 2>/dev/null"))
        .shows("<body>0 4 true true true</body>");
}
